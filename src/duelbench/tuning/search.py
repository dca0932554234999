"""The loop that always has an answer, and takes the step that may change it most for its cost."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from duelbench.core.abilities import is_exact
from duelbench.core.cells import Cell
from duelbench.core.decision import SEARCHED, Wishes
from duelbench.measure.building import Built
from duelbench.measure.workers.process import Failure, OutOfTime
from duelbench.stats.passes import usual_times_ms
from duelbench.stats.sequential import Look
from duelbench.tuning import naming, proof, sizes, steps
from duelbench.tuning.choosing import failure_of
from duelbench.tuning.clock import Clock
from duelbench.tuning.figures import Stage, candidate_of
from duelbench.tuning.findings import OTHER_FILES, Findings, RoughTiming, Trial
from duelbench.tuning.job import Job
from duelbench.tuning.sizes import Sizes
from duelbench.tuning.standings import Standings, Status


class Bench(Protocol):
    """Does the work of the steps. A cell that is not ready within ``seconds`` is cut off."""

    def say(self, line: str) -> None:
        """Print a line of progress."""

    def build(self, cells: Sequence[Cell], seconds: float) -> list[Built]:
        """Export, quantise or compile the cells, side by side."""

    def time(self, cells: Sequence[Cell], size: Sizes, seconds: float) -> Stage:
        """Race the cells briefly."""

    def judge(self, cell: Cell, rows: int, standings: Standings, seconds: float) -> proof.Figures:
        """Hold the cell's answers for so many rows against the reference's, or raise a failure."""

    def confirm(
        self, cells: Sequence[Cell], size: Sizes, judged: Mapping[str, Mapping[str, Any]]
    ) -> Stage:
        """Race the cells in fresh processes. ``judged`` has the lossy ones' agreement, by id."""

    def load(self, cells: Sequence[Cell], rate_per_s: float, requests: int) -> Stage:
        """Race the cells under so many requests, which arrive at this rate."""


@dataclass(frozen=True)
class Search:
    job: Job
    findings: Findings
    bench: Bench
    clock: Clock
    #: Stores the findings.
    save: Callable[[], None]
    #: By a cell's id, how often it has run under load by itself since this command began.
    runs_under_load: Counter[str] = field(default_factory=Counter)

    @property
    def standings(self) -> Standings:
        return Standings(self.job, self.findings)

    def take_steps(self) -> None:
        """Go on until the answer is settled, or only the time to finish with it is left."""
        while True:
            standings = self.standings
            seconds = self.clock.left_s - steps.seconds_to_finish(standings)
            step = steps.next_step(standings, seconds)
            if step is None:
                return
            if step.status is Status.UNBUILT:
                is_in_time = self._build(step.cells, seconds)
            elif step.status is Status.UNTIMED:
                is_in_time = self._time(step.cells, seconds)
            else:
                is_in_time = self._judge(step.cells[0], seconds)
            self.save()
            if not is_in_time:
                return

    def name_of(self, cell: Cell) -> str:
        return naming.unmeasured(cell, self.job.baseline).name

    def _fail(self, cell: Cell, status: str, reason: str) -> None:
        self.findings.update(cell, failure=failure_of(status, reason))
        self.bench.say(f"  {self.name_of(cell)}: {self.findings[cell].failure}")

    def _build(self, cells: Sequence[Cell], seconds: float) -> bool:
        """Build the cells. Like the other two steps, return False if the time ran out."""
        self.bench.say(f"Building {'; '.join(map(self.name_of, cells))}")
        with self.clock.doing("building"):
            outcomes = self.bench.build(cells, seconds)
        for cell, build_s, failure in outcomes:
            if failure is None:
                self.findings.update(cell, build_s=build_s)
            elif not isinstance(failure, OutOfTime):
                self._fail(cell, failure.status, failure.reason)
        return not any(isinstance(one.failure, OutOfTime) for one in outcomes)

    def _time(self, cells: Sequence[Cell], seconds: float) -> bool:
        """Race the cells beside the fastest one so far, by whose score theirs are placed."""
        standings = self.standings
        # A cell with more instances would be slow to load for every race.
        running = [
            cell
            for cell, _ in standings.timed
            if not self.findings[cell].failure and not self.job.has_more_instances(cell)
        ]
        anchor = max(running, key=standings.score, default=self.job.plain)
        racing = [anchor, *cells]
        self.bench.say(f"Timing {len(cells)} more beside {self.name_of(anchor)}")
        with self.clock.doing("timing"):
            stage = self.bench.time(racing, sizes.for_a_short_race(racing, standings), seconds)

        for cell in racing:
            result = stage.results[cell.id]
            if self.findings[cell].timing:
                continue
            self.findings.update(cell, run_id=result.run_id)
            if result.timing:
                timing = self._rough_timing(cell, anchor, stage, standings)
                self.findings.update(cell, timing=timing)
                if cell is not anchor:
                    self.bench.say(f"  {self.name_of(cell)}: about {timing.score:.1f}x")
            elif cell is not anchor and not result.ran_out_of_time:
                self._fail(cell, result.status, result.reason)
        return not any(result.ran_out_of_time for result in stage.results.values())

    def _rough_timing(
        self, cell: Cell, anchor: Cell, stage: Stage, standings: Standings
    ) -> RoughTiming:
        result = stage.results[cell.id]
        item_s = cell.setup.instances / (result.timed.items_per_s or 1)
        if cell is anchor:
            lead = 1.0
        elif anchor in stage.timed and (speedup := stage.speedup(cell, anchor)):
            lead = speedup.value
        else:  # the anchor has failed this time, so its earlier time has to do
            lead = standings.item_s(anchor) / item_s * cell.setup.instances / anchor.setup.instances
        figures = candidate_of(cell, stage, None, self.job.baseline, Wishes())
        calls_ms = usual_times_ms(stage.samples[cell.id], result, result.batch)
        return RoughTiming(
            score=standings.score(anchor) * lead,
            item_s=item_s,
            requests_ms=tuple(call_ms + (result.preprocess_ms or 0) for call_ms in calls_ms),
            ready_s=(result.load_s or 0) + (result.prepare_s or 0),
            p95_ms=float(np.percentile([call.latency_ms for call in stage.samples[cell.id]], 95)),
            graph_digest=result.facts.get("graph_digest", ""),
            onnx_exporter=result.facts.get("onnx_exporter"),
            was_disturbed=bool(result.contended),
            figures=replace(figures, stage=SEARCHED, run_id=""),
        )

    def _judge(self, cell: Cell, seconds: float) -> bool:
        """Take the cell's trial to its next look."""
        standings = self.standings
        so_far = standings.trial_of(cell)
        if not so_far:
            self.bench.say(f"Judging the answers of {self.name_of(cell)}")
        look = self.job.trials.look_after(so_far.rows if so_far else 0)
        with self.clock.doing("judging"):
            try:
                figures = self.bench.judge(cell, look.rows, standings, seconds)
            except OutOfTime:
                return False
            except Failure as failure:
                self._fail(cell, failure.status, failure.reason)
                return True
            trial = self._trial_at(
                look, figures, so_far.kind if so_far else proof.kind_of(cell.setup)
            )
        self.findings.trials[standings.answers_id(cell)] = trial
        if trial.verdict is not proof.Verdict.OPEN:
            self.bench.say(f"  {self.name_of(cell)}: {trial.verdict.value} on {look.rows:,} rows")
        return True

    def _trial_at(self, look: Look, figures: proof.Figures, kind: str) -> Trial:
        """Return the trial at this look. Its intervals are as wide as its part of the risk asks."""
        last = self.job.trials.looks[-1]
        verdict, missed = proof.verdict_at(look, last, figures, self.job.wishes)
        risk = look.risk if verdict is proof.Verdict.PASSED else last.risk
        return Trial(
            kind=kind, rows=look.rows, verdict=verdict, missed=missed, readings=figures(risk)
        )

    def confirm(self) -> Stage:
        """Race the finalists and plain PyTorch again, on enough rows to stand for the file."""
        standings = self.standings
        cells = sizes.with_baselines(standings.finalists, standings)
        judged = {
            cell.id: trial.readings
            for cell in cells
            if not is_exact(cell.setup) and (trial := standings.trial_of(cell))
        }
        self.bench.say(f"Confirming {'; '.join(map(self.name_of, cells))}")
        with self.clock.doing("confirming"):
            stage = self.bench.confirm(cells, sizes.for_confirming(cells, standings), judged)
        for cell in cells:
            result = stage.results[cell.id]
            self.findings.update(cell, run_id=result.run_id, capacity=None)
            digest = result.facts.get("graph_digest", "")
            if cell.id in judged and result.timing and digest != standings.graph_digest(cell):
                self.findings.update(cell, refusal=OTHER_FILES)
        self.save()
        return stage
