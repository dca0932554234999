"""What measuring a cell gives."""

from dataclasses import dataclass
from typing import NamedTuple

from duelbench.cells import Cell

#: Statuses that are an answer. Any other makes the sweep exit with 1.
ANSWERS = frozenset({"ok", "oom", "too_long", "unsupported"})


class Sample(NamedTuple):
    """One timed call. Cells are paired where ``process`` and ``turn`` are the same."""

    process: int
    turn: int
    latency_ms: float
    first_token_ms: float | None = None


@dataclass(frozen=True)
class Record:
    """A cell as MLflow holds it. Reports need no more, so they read disk and MLflow alike."""

    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]

    @property
    def status(self) -> str:
        return self.tags["status"]

    @property
    def label(self) -> str:
        return self.tags["setup"]

    @property
    def warnings(self) -> list[str]:
        return self.tags.get("warnings", "").splitlines()


@dataclass(frozen=True)
class Result:
    cell: Cell
    record: Record
    samples: tuple[Sample, ...]
    log: str
    started_ms: int
    ended_ms: int
