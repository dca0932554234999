"""Make a workload's inputs, once for all its setups."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from duelbench.catalog.heads import GENERATION
from duelbench.catalog.media import TEXT
from duelbench.core.cells import Cell, Race
from duelbench.core.inputs import InputFiles, random_ids
from duelbench.core.keys import Workload
from duelbench.data.rows import Row, Rows, rows_of
from duelbench.errors import BadInput, StoreError
from duelbench.measure.checks import agreement
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import Calibration, Worker
from duelbench.protocol.replies import Encoded, Opened

#: How many rows are held against the makers' own code.
SAMPLED_TEXTS, SAMPLED_FILES = 16, 8
#: On how many rows that code shows what a typed ``seq_len`` does to the answers.
_MOST_RECUT = 60


@dataclass(frozen=True)
class Feed:
    files: InputFiles
    # Only with data, but for what was encoded of seeded images or audio
    sampled: tuple[Row, ...] = ()  # those that are held against the makers' code
    rows: tuple[Row, ...] = ()  # those that are judged
    classes: list[int] | None = None
    encoded: Encoded | None = None
    #: By the names of ``Readings``.
    readings: dict[str, Any] = field(default_factory=dict)

    @property
    def timed(self) -> Path:
        return self.files.timed

    @property
    def checked(self) -> Path:
        return self.files.checked

    @property
    def calls_per_pass(self) -> int:
        return self.encoded["timed_batches"] if self.encoded else 1

    @property
    def calibration(self) -> Calibration | None:
        digest = self.encoded and self.encoded["calibration"]
        return Calibration(self.files.calibration, digest) if digest else None

    def answers_from(
        self, worker: Worker, theirs: list[Any] | None = None, is_joined: bool = False
    ) -> list[Any]:
        """In the order of the rows. A generator is led along the reference's text, ``theirs``."""
        assert self.encoded
        order = np.argsort(np.argsort(self.encoded["order"]))  # among the judged rows
        is_led = self.encoded["head"] == GENERATION.name
        given = [theirs[place] for place in order] if theirs and is_led else None
        if is_joined:
            answers = worker.answers_together(self.files.every_row)
        else:
            answers = worker.answers(self.files.every_row, self.encoded["batches"], given)
        return [answers[place] for place in np.argsort(order)]

    def printed_by(self, worker: Worker) -> list[Any]:
        """Return its answers for the sample in the sample's order, as a script prints them."""
        assert self.encoded
        answers = worker.printed(self.files.sample, self.encoded["classes"])
        return [answers[place] for place in np.argsort(self.encoded["sample_order"])]

    def name_of_sampled(self, place: int) -> str:
        """Return how a message names a row of the sample, whose text it must not quote."""
        return f"row {number}" if (number := self.sampled[place].number) else "a made-up row"

    def delete(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)


def feed_for(cell: Cell, opened: Opened, race: Race, pool: Pool) -> Feed:
    """All cells of its ``race`` time the same rows, and are judged on the same rows."""
    feed = Feed(InputFiles.at(stem := pool.scratch / cell.workload.id))
    try:
        if cell.workload.module:
            return _from_example(feed, cell, race, pool)
        if cell.workload.data:
            return _from_data(stem, cell, race, pool)
        if opened["medium"] != TEXT:
            encoded = _encoded(stem, cell, pool, {"rows": []})
            return replace(feed, encoded=encoded, readings=encoded["readings"])
        for file in (feed.timed, feed.checked):
            inputs = random_ids(
                cell.workload, opened["vocab_size"], opened["pad_id"], file is feed.checked
            )
            inputs.save(file)
    except OSError as error:
        raise StoreError.of("write", error.filename or stem, error) from None
    return feed


def _from_example(feed: Feed, cell: Cell, race: Race, pool: Pool) -> Feed:
    """Always from the working tree, and so under the interpreter that the newest code has."""
    workload = cell.workload
    own = [one for one in race if one.workload.id == workload.id]
    newest = max(own, key=lambda one: (not one.setup.git_commit, one.setup.interpreter))
    maker = replace(newest, setup=replace(newest.setup, git_ref=None, git_commit=None))
    files = [feed.timed, feed.checked]
    if any(one.setup.precision.needs_calibration for one in own):
        files.append(feed.files.calibration)
    shape = workload.batch, workload.seq_len
    try:
        encoded = pool.ask_encoder(maker, "example", shape=shape, files=[*map(str, files)])
    except Failure as failure:
        failure.reason = f"inputs={workload.inputs}: {failure.reason}"
        raise
    return replace(feed, encoded=encoded)


def _from_data(stem: Path, cell: Cell, race: Race, pool: Pool) -> Feed:
    workload = cell.workload
    try:
        rows = rows_of(workload)
    except BadInput as error:
        raise Failure("unavailable", str(error)) from None
    timed = rows.timed({one.workload.batch for one in race}, workload.seed, workload.time_rows)
    calibrates = any(one.setup.precision.needs_calibration for one in race)
    calibrated = rows.for_calibration(workload.seed) if calibrates else []
    places = {"timed": timed, "calibrated": calibrated}
    places["judged"] = rows.judged_for(workload, calibrated)
    places["sample"] = sample_of(rows) if workload.task == "predict" else []
    inputs = [inputs_of(row, rows.medium, workload) for row in rows.chosen]
    given = {"medium": rows.medium, "rows": inputs, "most_recut": _MOST_RECUT, **places}
    judged = tuple(rows.chosen[place] for place in places["judged"])
    sampled = tuple(rows.chosen[place] for place in places["sample"])
    encoded = _encoded(stem, cell, pool, given)
    classes = None
    if workload.labels:
        classes = agreement.classes_of(judged, encoded["head"], encoded["classes"])
    readings: dict[str, Any] = {
        "timed_rows": len(timed),
        "calibration_rows": len(calibrated) or None,
    }
    readings |= encoded["readings"]
    return Feed(InputFiles.at(stem), sampled, judged, classes, encoded, readings)


def sample_of(rows: Rows) -> list[int]:
    """Return the places of the rows to hold against the makers' code. Every race has the same."""
    return rows.from_shortest_to_longest(SAMPLED_TEXTS if rows.medium == TEXT else SAMPLED_FILES)


def inputs_of(row: Row, medium: str, workload: Workload) -> tuple[str, ...]:
    """Return its texts, or the whole path of its file."""
    return row.inputs if medium == TEXT else (str(Path(str(workload.data), *row.inputs)),)


def feed_of_sample(
    cell: Cell, medium: str, sample: Sequence[Row], pool: Pool, longest: int
) -> Feed:
    """Make inputs of only these rows, which name any files by their whole paths.

    ``padding=max_length`` pads them to ``longest``, unless that is 0.
    """
    stem, places = pool.scratch / f"{cell.workload.id}-sample", list(range(len(sample)))
    given = {
        "medium": medium,
        "rows": [row.inputs for row in sample],
        "timed": places[: cell.workload.batch],
        "judged": places,
        "sample": places,
        "calibrated": [],
        "most_recut": 0,
        "longest": longest,
    }
    return Feed(InputFiles.at(stem), tuple(sample), encoded=_encoded(stem, cell, pool, given))


def _encoded(stem: Path, cell: Cell, pool: Pool, given: dict[str, Any]) -> Encoded:
    workload = cell.workload
    batching = workload.batch, workload.seq_len, workload.padding, workload.new_tokens
    encoded: Encoded = pool.ask_encoder(
        cell, "encode", batching=batching, given=given, stem=str(stem)
    )
    return encoded
