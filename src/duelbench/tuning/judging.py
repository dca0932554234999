"""Get a lossy cell's answers and the reference's, a stretch of rows at a time, and each once."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from duelbench.catalog.media import TEXT
from duelbench.core.cells import Cell
from duelbench.core.names import hashed
from duelbench.data.drawing import rows_of
from duelbench.data.rows import Row
from duelbench.errors import DuelbenchError, StoreError
from duelbench.measure.checks import agreement, verifying
from duelbench.measure.feeding import inputs_of
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure, OutOfTime
from duelbench.measure.workers.worker import Worker
from duelbench.tuning import proof, steps
from duelbench.tuning.choosing import failure_of
from duelbench.tuning.clock import Clock
from duelbench.tuning.feeds import Feeds, stretch_of
from duelbench.tuning.findings import OTHER_FILES
from duelbench.tuning.job import Job
from duelbench.tuning.memory import Memory
from duelbench.tuning.standings import Standings

#: Stands for the reference where others have the id of their answers.
_REFERENCE = "reference"


class Judge:
    def __init__(self, job: Job, feeds: Feeds, pool: Pool, memory: Memory, clock: Clock) -> None:
        self._job = job
        self._feeds = feeds
        self._pool = pool
        self._memory = memory
        self._clock = clock
        #: By whose they are and by their stretch.
        self._answers: dict[str, list[Any]] = {}

    def figures(self, cell: Cell, rows: int, standings: Standings) -> proof.Figures:
        """Return the cell's agreement on the first so many rows, or raise its ``Failure``."""
        ends = [look.rows for look in self._job.trials.looks if look.rows <= rows]
        judged: list[Row] = []
        answers: list[Any] = []
        expected: list[Any] = []
        for start, stop in zip([0, *ends], ends, strict=False):
            judged += self._rows_in(start, stop)
            with self._clock.doing("the reference's answers"):
                ask = functools.partial(self._ask_the_reference, standings)
                of_the_reference = self._known_or_asked(_REFERENCE, start, stop, ask)
            expected += of_the_reference
            whose = standings.answers_id(cell)
            if self._job.task.generates:  # whose answers hold only along these very texts
                whose += f" {hashed(of_the_reference)}"
            ask = functools.partial(self._ask_a_lossy_cell, cell, standings, of_the_reference)
            answers += self._known_or_asked(whose, start, stop, ask)

        encoded = self._feeds.for_preparing(self._job.shapes[0]).encoded
        assert encoded
        head, names = encoded["head"], encoded["classes"]
        accuracy = {}
        if cell.workload.labels:
            classes = agreement.classes_of(judged, head, names)
            accuracy = agreement.accuracy_of(classes, answers, expected)

        @functools.cache
        def at_risk(tail: float) -> Mapping[str, Any]:
            return agreement.agreement_of(head, judged, answers, expected, names, tail) | accuracy

        return at_risk

    def _rows_in(self, start: int, stop: int) -> list[Row]:
        stretch = stretch_of(self._job.shapes[0], start, stop)
        rows = rows_of(stretch)
        return [rows.chosen[place] for place in rows.judged_for(stretch, ())]

    def _known_or_asked(
        self, whose: str, start: int, stop: int, ask: Callable[[int, int], list[Any]]
    ) -> list[Any]:
        name = f"{whose} {start} {stop}"
        if name not in self._answers:
            contents = [self._content_of(row) for row in self._rows_in(start, stop)]
            answers = self._memory.answers(name, contents)
            if answers is None:
                answers = ask(start, stop)
                self._memory.keep_answers(name, contents, answers)
            self._answers[name] = answers
        return self._answers[name]

    def _content_of(self, row: Row) -> bytes:
        workload = self._job.shapes[0]
        medium = rows_of(workload).medium
        if medium == TEXT:
            return repr(row.inputs).encode()
        (file,) = inputs_of(row, medium, workload)
        try:
            return Path(file).read_bytes()
        except OSError as error:
            raise StoreError.of("read", file, error) from None

    def _ask_a_lossy_cell(
        self, cell: Cell, standings: Standings, expected: list[Any], start: int, stop: int
    ) -> list[Any]:
        worker, facts = self._prepared(cell, standings)
        if facts.get("graph_digest", "") != standings.graph_digest(cell):
            raise Failure("error", OTHER_FILES)
        return self._answers_of(worker, cell, start, stop, expected)

    def _ask_the_reference(self, standings: Standings, start: int, stop: int) -> list[Any]:
        """Ask the quickest lossless cell if it gives the makers' answers, or else PyTorch."""
        quickest = steps.quickest_exact(standings)
        if quickest.id != self._job.plain.id:
            try:
                if self._is_verified(quickest, standings):
                    return self._answers_of(
                        self._prepared(quickest, standings)[0], quickest, start, stop
                    )
            except OutOfTime:
                raise
            except Failure as failure:
                standings.findings.update(
                    quickest, failure=failure_of(failure.status, failure.reason)
                )
        plain = self._job.plain
        try:
            return self._answers_of(self._prepared(plain, standings)[0], plain, start, stop)
        except OutOfTime:
            raise
        except Failure as failure:  # which is no fault of the cell that is being judged
            raise DuelbenchError(
                f"plain PyTorch cannot answer the rows: {failure.reason}"
            ) from None

    def _is_verified(self, cell: Cell, standings: Standings) -> bool:
        """Hold a lossless cell against the makers' code. Return False if there is no such code."""
        feed = self._feeds.for_preparing(cell.workload)
        truth = verifying.truth_for(cell, feed, self._pool.makers)
        if verifying.needs_verifying(self._pool, cell, feed, truth):
            self._prepared(cell, standings)
            verifying.verify(self._pool, cell, feed, truth)
        return not truth.lack

    def _prepared(self, cell: Cell, standings: Standings) -> tuple[Worker, dict[str, str]]:
        """Return the cell's worker, with the graph that was timed, and its tags."""
        feed = self._feeds.for_preparing(cell.workload)
        self._pool.steadiness.digests_of_files(cell)  # which raises if the checkpoint has changed
        worker = self._pool[self._job.undivided(cell)]  # which has all cores to answer with
        prepared = worker.prepare(feed.timed, feed.checked, feed.calibration)
        timing = standings.findings[cell].timing
        if timing and prepared["facts"].get("onnx_exporter") != timing.onnx_exporter:
            prepared = worker.reconsider() or prepared
        assert worker.loaded
        return worker, worker.loaded["facts"] | prepared["facts"]

    def _answers_of(
        self, worker: Worker, cell: Cell, start: int, stop: int, expected: list[Any] | None = None
    ) -> list[Any]:
        feed = self._feeds.for_judging(cell.workload, start, stop)
        # Eager float32 answers single texts alike, and sooner, if they are joined into batches.
        is_text = rows_of(cell.workload).medium == TEXT
        is_joined = cell.id == self._job.plain.id and cell.workload.batch == 1 and is_text
        try:
            return feed.answers_from(worker, expected, is_joined)
        finally:
            feed.delete()
