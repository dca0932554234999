"""Make a workload's inputs, once for all its setups."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from duelbench.catalog.heads import HEADS
from duelbench.catalog.media import TEXT
from duelbench.core.cells import Cell, Race
from duelbench.core.inputs import InputFiles, random_ids
from duelbench.core.keys import Workload
from duelbench.data.drawing import rows_of
from duelbench.data.rows import Row, Rows
from duelbench.errors import BadInput, StoreError
from duelbench.measure.checks import agreement, screening
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import Calibration, Worker
from duelbench.protocol.replies import Encoded, Opened

#: How many rows are held against the makers' own code, if they are texts and if they are files.
SAMPLED_TEXTS = 16
SAMPLED_FILES = 8
#: The same for a generator, of whose rows each is many calls of the model.
SAMPLED_PROMPTS = 3
#: On how many rows that code shows what a typed ``seq_len`` does to the answers. A
#: generator would take minutes for them, and is not asked.
_MOST_RECUT = 60


@dataclass(frozen=True)
class Feed:
    """The files with one workload's inputs, and what the driver has to know about them."""

    files: InputFiles
    #: With ``data``: the rows that are held against the makers' code.
    sampled: tuple[Row, ...] = ()
    #: With ``data``: the rows whose answers are judged.
    rows: tuple[Row, ...] = ()
    #: With ``labels``: the right class of each of those.
    classes: list[int] | None = None
    #: The encoder's reply. Random token ids have none.
    encoded: Encoded | None = None
    #: What every cell records of its inputs, by the names of ``Readings``.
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
        if self.encoded and self.encoded["calibration"]:
            return Calibration(self.files.calibration, self.encoded["calibration"])
        return None

    def answers_from(
        self, worker: Worker, expected: list[Any] | None = None, is_joined: bool = False
    ) -> list[Any]:
        """Return the worker's answer for each judged row, in the order of the rows.

        A generator is led along the reference's texts, ``expected``. With ``is_joined``, single
        texts are answered in batches, and the worker retires.
        """
        assert self.encoded
        # For each row as it stands in the batches, its index among the judged rows.
        row_indices = np.argsort(np.argsort(self.encoded["order"]))
        if is_joined:
            answers = worker.answers_together(self.files.every_row)
        else:
            given = None
            if expected and HEADS[self.encoded["head"]].is_led_by_reference:
                given = [expected[index] for index in row_indices]
            answers = worker.answers(self.files.every_row, self.encoded["batches"], given)
        return [answers[place] for place in np.argsort(row_indices)]

    def printed_by(self, worker: Worker) -> list[Any]:
        """Return its answers for the sample in the sample's order, as a script prints them."""
        assert self.encoded
        answers = worker.printed(self.files.sample, self.encoded["classes"])
        return [answers[place] for place in np.argsort(self.encoded["sample_order"])]

    def name_of_sampled(self, place: int) -> str:
        """Return how a message names a row of the sample, whose text it must not quote."""
        number = self.sampled[place].number
        return f"row {number}" if number else "a made-up row"

    def delete(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)


def feed_for(cell: Cell, opened: Opened, race: Race, pool: Pool) -> Feed:
    """Write the inputs of the cell's workload into the pool's scratch folder.

    All cells of its ``race`` time the same rows, and are judged on the same rows.
    """
    stem = pool.scratch / cell.workload.id
    try:
        if cell.workload.module:
            return _from_example(stem, cell, race, pool)
        if cell.workload.data:
            return _from_data(stem, cell, race, pool)
        if opened["medium"] == TEXT:
            return _from_random_ids(stem, cell.workload, opened)
        return _from_noise(stem, cell, pool)
    except OSError as error:
        raise StoreError.of("write", error.filename or stem, error) from None


def _from_random_ids(stem: Path, workload: Workload, opened: Opened) -> Feed:
    files = InputFiles.at(stem)
    for file, is_checked in ((files.timed, False), (files.checked, True)):
        random_ids(workload, opened["vocab_size"], opened["pad_id"], is_checked).save(file)
    return Feed(files)


def _from_noise(stem: Path, cell: Cell, pool: Pool) -> Feed:
    """Make seeded images or audio, which an encoder does when it is given no rows."""
    encoded = _encode(stem, cell, pool, {"rows": []})
    return Feed(InputFiles.at(stem), encoded=encoded, readings=encoded["readings"])


def _from_example(stem: Path, cell: Cell, race: Race, pool: Pool) -> Feed:
    """Have a module's ``inputs`` function make the inputs."""
    workload = cell.workload
    files = InputFiles.at(stem)
    fed_cells = [
        other
        for other in race
        if other.workload.id == workload.id and not screening.declared_failure(other)
    ]
    paths = [str(files.timed), str(files.checked)]
    if _needs_calibration(fed_cells):
        paths.append(str(files.calibration))
    shape = (workload.batch, workload.seq_len)
    try:
        encoded = pool.ask_encoder(_maker_of_inputs(fed_cells), "example", shape=shape, files=paths)
    except Failure as failure:
        failure.reason = f"inputs={workload.inputs}: {failure.reason}"
        raise
    return Feed(files, encoded=encoded)


def _maker_of_inputs(cells: Sequence[Cell]) -> Cell:
    """Return the cell in whose environment a module's inputs are made.

    They always come from the working tree, and so need the interpreter that the newest code has.
    """
    newest = max(cells, key=lambda cell: (not cell.setup.git_commit, cell.setup.interpreter))
    return replace(newest, setup=replace(newest.setup, git_ref=None, git_commit=None))


def _needs_calibration(cells: Sequence[Cell]) -> bool:
    return any(cell.setup.needs_calibration for cell in cells)


def _from_data(stem: Path, cell: Cell, race: Race, pool: Pool) -> Feed:
    """Choose which of the user's rows serve what, and have an encoder make batches of them."""
    workload = cell.workload
    try:
        rows = rows_of(workload)
    except BadInput as error:
        raise Failure("unavailable", str(error)) from None

    # Each of these holds places in ``rows.chosen``.
    batch_sizes = {other.workload.batch for other in race}
    timed = rows.timed(batch_sizes, workload.seed, workload.time_rows)
    calibrated = rows.for_calibration(workload.seed) if _needs_calibration(race) else []
    judged = rows.judged_for(workload, calibrated)
    sample = sample_of(rows, workload) if has_makers_code(workload, rows.medium) else []

    given = {
        "medium": rows.medium,
        "rows": [inputs_of(row, rows.medium, workload) for row in rows.chosen],
        "timed": timed,
        "calibrated": calibrated,
        "judged": judged,
        "sample": sample,
        "most_recut": 0 if workload.task_kind.generates else _MOST_RECUT,
    }
    encoded = _encode(stem, cell, pool, given)

    judged_rows = tuple(rows.chosen[place] for place in judged)
    classes = None
    if workload.labels:
        classes = agreement.classes_of(judged_rows, encoded["head"], encoded["classes"])
    return Feed(
        InputFiles.at(stem),
        sampled=tuple(rows.chosen[place] for place in sample),
        rows=judged_rows,
        classes=classes,
        encoded=encoded,
        readings={
            "timed_rows": len(timed),
            "calibration_rows": len(calibrated) or None,
            **encoded["readings"],
        },
    )


def has_makers_code(workload: Workload, medium: str) -> bool:
    """Return whether its answers are held against outside code. Whisper's are not."""
    task = workload.task_kind
    return task.predicts or (task.generates and medium == TEXT)


def sample_of(rows: Rows, workload: Workload) -> list[int]:
    """Return the places of the rows to hold against the makers' code. Every race has the same."""
    if workload.task_kind.generates:
        return rows.from_shortest_to_longest(SAMPLED_PROMPTS)
    return rows.from_shortest_to_longest(SAMPLED_TEXTS if rows.medium == TEXT else SAMPLED_FILES)


def inputs_of(row: Row, medium: str, workload: Workload) -> tuple[str, ...]:
    """Return the row's texts, or the whole path of its file."""
    return row.inputs if medium == TEXT else (str(Path(str(workload.data), *row.inputs)),)


def feed_of_sample(
    cell: Cell, medium: str, sample: Sequence[Row], pool: Pool, longest: int
) -> Feed:
    """Make inputs of only these rows, which name any files by their whole paths.

    ``padding=max_length`` pads them to ``longest``, unless that is 0.
    """
    stem = pool.scratch / f"{cell.workload.id}-sample"
    places = list(range(len(sample)))
    given = {
        "medium": medium,
        "rows": [row.inputs for row in sample],
        "timed": places[: cell.workload.batch],
        "calibrated": [],
        "judged": places,
        "sample": places,
        "most_recut": 0,
        "longest": longest,
    }
    encoded = _encode(stem, cell, pool, given)
    return Feed(InputFiles.at(stem), sampled=tuple(sample), encoded=encoded)


def _encode(stem: Path, cell: Cell, pool: Pool, given: dict[str, Any]) -> Encoded:
    """Have an encoder write the ``given`` rows as batches, into the files at ``stem``."""
    encoded: Encoded = pool.ask_encoder(
        cell, "encode", batching=batching_of(cell.workload), given=given, stem=str(stem)
    )
    return encoded


def batching_of(workload: Workload) -> tuple[object, ...]:
    """Return the fields of a worker's ``Batching``, in their order."""
    return workload.batch, workload.seq_len, workload.padding, workload.new_tokens
