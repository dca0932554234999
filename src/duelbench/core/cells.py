"""A sweep's cells, and how they group into races and heats."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from duelbench.core.declare import values_of
from duelbench.core.keys import WORKING_TREE, WORKLOAD_KEYS, Settings, Setup, Tracking, Workload
from duelbench.core.names import hashed

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Cell:
    workload: Workload
    setup: Setup
    position: int = field(default=0, compare=False)  # in its sweep, from 1
    across: tuple[str, ...] = field(default=(), compare=False)  # its sweep's
    rerun_of: str | None = field(default=None, compare=False)

    @cached_property
    def id(self) -> str:
        return hashed(self.workload.id, self.setup.id)

    @cached_property
    def race_id(self) -> str:
        """Of what the workloads of a race have in common."""
        if not self.across:
            return self.workload.id
        pairs = (pair for pair in values_of(self.workload) if pair[0].name != "module_dir")
        return hashed({key.name: value for key, value in pairs if key.across not in self.across})

    @cached_property
    def heat_id(self) -> str:
        one = self.workload
        model = () if "model" in self.across else (one.model, one.revision, one.config)
        return hashed(*model, one.task)

    @property
    def computation(self) -> tuple[str, str]:
        """Cells that share this must give the same outputs. Two commits need not."""
        return self.workload.id, self.setup.git_ref or WORKING_TREE

    @cached_property
    def label(self) -> str:
        """Tells it from the other cells of its race: ``torch-eager``, ``torch-eager@batch8``."""
        keys = (key for key in WORKLOAD_KEYS if key.across in self.across)
        return "@".join(
            [self.setup.label, *(key.label(self.workload) for key in keys if key.label)]
        )

    def name(self, status: str = "ok") -> str:
        """MLflow cuts names short and merges those that begin alike, hence the number first."""
        workload = self.workload
        marks = [status] * (status != "ok") + ["re-run"] * bool(self.rerun_of)
        task = [workload.task] * (workload.task != "forward")
        what = [workload.shape, self.setup.label, workload.model, *task]
        return " ".join([str(self.position), *marks, *what])


#: The cells that take turns, the baseline first.
Race = tuple[Cell, ...]
#: The races of one model and task; under ``across=model``, of one task.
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


def twin_of(cell: Cell, race: Sequence[Cell]) -> Cell | None:
    """Its old side: the same cell in the first interpreter, from the race's first commit."""
    refs = (other.setup.git_ref for other in race if other.setup.git_commit)
    old = replace(cell.setup, interpreter=0, git_ref=next(refs, cell.setup.git_ref))
    wanted = replace(cell, setup=old).id
    return next((other for other in race if other.id == wanted != cell.id), None)


def heats_of(cells: Iterable[Cell]) -> list[Heat]:
    return [tuple(races_of(heat)) for heat in grouped(cells, lambda cell: cell.heat_id).values()]
