"""A sweep's cells, and how they group into races and heats."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from duelbench.keys import Settings, Setup, Tracking, Workload
from duelbench.names import hashed

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Cell:
    workload: Workload
    setup: Setup
    position: int = field(default=0, compare=False)  # in its sweep, from 1
    rerun_of: str | None = field(default=None, compare=False)

    @cached_property
    def id(self) -> str:
        return hashed(self.workload.id, self.setup.id)

    @property
    def race_id(self) -> str:
        return self.workload.id

    @cached_property
    def heat_id(self) -> str:
        workload = self.workload
        return hashed(workload.model, workload.revision, workload.config, workload.task)

    @property
    def label(self) -> str:
        """Tells it from the other cells of its race."""
        return self.setup.label

    @property
    def name(self) -> str:
        """MLflow cuts names short and merges those that begin alike, hence the number first."""
        workload = self.workload
        task = "" if workload.task == "forward" else f" {workload.task}"
        return f"{self.position} {workload.shape} {self.setup.label} {workload.model}{task}"


#: The cells that take turns, the baseline first.
Race = tuple[Cell, ...]
#: The races of one model and task.
Heat = tuple[Race, ...]


@dataclass(frozen=True)
class Plan:
    cells: tuple[Cell, ...]
    settings: Settings
    tracking: Tracking


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups and their members in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def races_of(cells: Iterable[Cell]) -> list[Race]:
    return [tuple(race) for race in grouped(cells, lambda cell: cell.race_id).values()]


def heats_of(cells: Iterable[Cell]) -> list[Heat]:
    return [tuple(races_of(heat)) for heat in grouped(cells, lambda cell: cell.heat_id).values()]
