"""Make a workload's inputs, once for all its setups."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from duelbench.cells import Cell
from duelbench.data.rows import Row, rows_of
from duelbench.errors import BadInput, StoreError
from duelbench.inputs import random_ids
from duelbench.measure import agreement
from duelbench.measure.environment import environment_of, python_of, threads_of
from duelbench.measure.pool import Pool
from duelbench.measure.process import Failure, Process
from duelbench.measure.worker import Worker
from duelbench.media import TEXT
from duelbench.worker.job import Job
from duelbench.worker.replies import Encoded, Opened

_FILES = ("timed.npz", "checked.npz", "all.npz", "rows.json")


@dataclass(frozen=True)
class Feed:
    timed: Path
    checked: Path  # for the output check
    every_row: Path  # for agreement
    scratch: Path
    # Only with data, but for what was encoded of seeded images or audio
    rows: tuple[Row, ...] = ()
    classes: list[int] | None = None
    encoded: Encoded | None = None
    #: By the names of ``Readings``.
    readings: dict[str, Any] = field(default_factory=dict)

    @property
    def calls_per_pass(self) -> int:
        return self.encoded["timed_batches"] if self.encoded else 1

    def answers_from(self, worker: Worker, theirs: list[Any] | None = None) -> list[Any]:
        """In the order of the rows. A generator is led along the reference's text, ``theirs``."""
        assert self.encoded
        order, is_led = self.encoded["order"], self.encoded["head"] == "generation"
        given = [theirs[place] for place in order] if theirs and is_led else None
        answers = worker.answers(self.every_row, self.encoded["batches"], given)
        return [answers[place] for place in np.argsort(order)]

    def delete(self) -> None:
        for file in (self.timed, self.checked, self.every_row, self.scratch):
            file.unlink(missing_ok=True)


def feed_for(cell: Cell, opened: Opened, batches: Collection[int], pool: Pool) -> Feed:
    """``batches`` are all the batch sizes of its race, which must time the same rows."""
    timed, checked, every_row, scratch = (pool.scratch / f"{cell.workload.id}-{n}" for n in _FILES)
    feed = Feed(timed, checked, every_row, scratch)
    try:
        if cell.workload.data:
            return _from_data(feed, cell, batches, pool)
        if opened["medium"] != TEXT:
            scratch.write_text(json.dumps({"medium": opened["medium"], "rows": []}))
            encoded = _encoded(feed, cell, pool)
            return replace(feed, encoded=encoded, readings=encoded["readings"])
        for file in (timed, checked):
            inputs = random_ids(
                cell.workload, opened["vocab_size"], opened["pad_id"], file is checked
            )
            inputs.save(file)
    except OSError as error:
        raise StoreError.of("write", error.filename or timed, error) from None
    return feed


def _from_data(feed: Feed, cell: Cell, batches: Collection[int], pool: Pool) -> Feed:
    workload = cell.workload
    try:
        rows = rows_of(workload)
    except BadInput as error:
        raise Failure("unavailable", str(error)) from None
    timed = rows.timed(batches, workload.seed)
    given = {"medium": rows.medium, "rows": [row.inputs for row in rows.chosen], "timed": timed}
    feed.scratch.write_text(json.dumps(given | {"folder": workload.data}))
    encoded = _encoded(feed, cell, pool)
    classes = None
    if workload.labels:
        classes = agreement.classes_of(rows.chosen, encoded["head"], encoded["classes"])
    readings = {"timed_rows": len(timed), **encoded["readings"]}
    return replace(feed, rows=rows.chosen, classes=classes, encoded=encoded, readings=readings)


def _encoded(feed: Feed, cell: Cell, pool: Pool) -> Encoded:
    """In a process of its own, so that the tokeniser weighs on no setup's memory."""
    setup, workload = cell.setup, cell.workload
    job = Job.of(workload, setup, threads=threads_of(setup), scratch=str(pool.scratch))
    process = Process(python_of(setup), environment_of(setup), pool.limits)
    try:
        process.send(
            "encode",
            job=asdict(job),
            batching=(workload.batch, workload.seq_len, workload.padding, workload.new_tokens),
            files=[str(file) for file in (feed.scratch, feed.timed, feed.checked, feed.every_row)],
        )
        reply: Any = process.receive(0)
    finally:
        process.end()
    if "status" in reply:
        failure = Failure(reply["status"], reply["reason"])
        failure.log = process.log.text()
        raise failure
    encoded: Encoded = reply
    return encoded
