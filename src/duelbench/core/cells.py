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
    """One workload on one setup."""

    workload: Workload
    setup: Setup
    #: Its number in its sweep, counted from 1.
    position: int = field(default=0, compare=False)
    #: Its sweep's value of the key ``across``.
    across: tuple[str, ...] = field(default=(), compare=False)
    #: The id of the run that it repeats, if it is a re-run.
    rerun_of: str | None = field(default=None, compare=False)

    @cached_property
    def id(self) -> str:
        return hashed(self.workload.id, self.setup.id)

    @cached_property
    def race_id(self) -> str:
        """An id of all that the workloads of its race have in common."""
        if not self.across:
            return self.workload.id
        in_common = {
            key.name: value
            for key, value in values_of(self.workload)
            if key.across not in self.across and key.name != "module_dir"
        }
        return hashed(in_common)

    @cached_property
    def heat_id(self) -> str:
        """An id of its model and task, or of the task alone where models race each other."""
        workload = self.workload
        if "model" in self.across:
            return hashed(workload.task)
        return hashed(workload.model, workload.revision, workload.config, workload.task)

    @property
    def computation(self) -> tuple[str, str]:
        """Its workload's id and its git ref. Cells that share both must give the same outputs."""
        return self.workload.id, self.setup.git_ref or WORKING_TREE

    @cached_property
    def label(self) -> str:
        """What tells it from its race's other cells: ``torch-eager``, ``torch-eager@batch8``."""
        raced_values = [
            key.label(self.workload)
            for key in WORKLOAD_KEYS
            if key.across in self.across and key.label
        ]
        return "@".join([self.setup.label, *raced_values])

    def name(self, status: str = "ok") -> str:
        """Return the name of its run: ``3 oom 4x128 torch-eager gpt2``.

        The number comes first, because MLflow cuts names short and merges those that begin alike.
        """
        words = [str(self.position)]
        if status != "ok":
            words.append(status)
        if self.rerun_of:
            words.append("re-run")
        words += [self.workload.shape, self.setup.label, self.workload.model]
        if not self.workload.task_kind.is_default:
            words.append(self.workload.task)
        return " ".join(words)


#: The cells that take turns, the baseline first.
Race = tuple[Cell, ...]
#: The races of one model and task; under ``across=model``, of one task.
Heat = tuple[Race, ...]


@dataclass(frozen=True)
class Plan:
    """What a sweep measures, how, and where its runs go."""

    cells: tuple[Cell, ...]
    settings: Settings
    tracking: Tracking


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group the items by a key. Groups and their members keep the order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def races_of(cells: Iterable[Cell]) -> list[Race]:
    """Group the cells into races, in order of first appearance."""
    return [tuple(race) for race in grouped(cells, lambda cell: cell.race_id).values()]


def heats_of(cells: Iterable[Cell]) -> list[Heat]:
    """Group the cells into heats of races, in order of first appearance."""
    return [tuple(races_of(heat)) for heat in grouped(cells, lambda cell: cell.heat_id).values()]


def twin_of(cell: Cell, race: Sequence[Cell]) -> Cell | None:
    """Return the cell's old side, or None if the race has none or the cell is the old side itself.

    That is the same cell in the first interpreter, and from the race's first commit.
    """
    refs_of_commits = (other.setup.git_ref for other in race if other.setup.git_commit)
    old_ref = next(refs_of_commits, cell.setup.git_ref)
    old_setup = replace(cell.setup, interpreter=0, git_ref=old_ref)
    twin_id = replace(cell, setup=old_setup).id
    if twin_id == cell.id:
        return None
    return next((other for other in race if other.id == twin_id), None)
