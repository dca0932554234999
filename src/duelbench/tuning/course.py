"""What the stages of one ``tune`` share. Whoever calls them stores each race as a sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from duelbench.core.cells import Cell
from duelbench.core.decision import Decision
from duelbench.core.keys import Measure
from duelbench.measure.deadline import Deadline
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.tuning.choosing import failure_of
from duelbench.tuning.field import Field
from duelbench.tuning.figures import Stage
from duelbench.tuning.ledger import Ledger
from duelbench.tuning.schedule import Schedule

NO_TIME = "there was no time left for it; raise --minutes"


class Stages(Protocol):
    def say(self, line: str) -> None: ...

    def race(
        self, name: str, cells: Sequence[Cell], measure: Measure, failed: Mapping[str, Failure]
    ) -> Stage:
        """``failed`` has, by their ids, the cells that are known to fail."""

    def conclude(self, decision: Decision) -> None:
        """Keep the decision, and report on every race in its light."""


@dataclass(frozen=True)
class Course:
    field: Field
    pool: Pool
    clock: Schedule
    stages: Stages
    ledger: Ledger

    @property
    def deadline(self) -> Deadline:
        return self.pool.limits.deadline

    def race(
        self,
        name: str,
        cells: Sequence[Cell],
        failed: Mapping[str, Failure] | None = None,
        **timing: Any,
    ) -> Stage:
        """``timing`` are fields of ``Measure``."""
        measure = replace(self.field.space.planned.plan.settings.measure, **timing)
        stage = self.stages.race(name, cells, measure, failed or {})
        for key, result in stage.results.items():
            if not result.timing:
                is_late = bool(result.ran_out_of_time)
                why = NO_TIME if is_late else failure_of(result.status, result.reason)
                self.ledger.drop(stage.cells[key], why, result.run_id, rejected=not is_late)
        return stage
