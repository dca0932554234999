"""The words of a sweep as values: workload, setup, cell, heat."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_SHORT_DTYPES = {"float32": "", "bfloat16": "bf16", "float16": "fp16"}


@dataclass(frozen=True)
class Model:
    name: str
    source: str | None  # a Hub id, or an absolute folder
    revision: str | None = None
    config_json: str = "{}"  # a preset's architecture, which random weights are built from
    is_checkpoint: bool = False
    trust_remote_code: bool = False


@dataclass(frozen=True)
class Framework:
    name: str
    target: str
    modes: tuple[tuple[str, str], ...]  # accelerator, and what it runs as
    has_autograd: bool = False
    path: str | None = None  # the folder of a backend outside the package
    install: str | None = None

    def mode_of(self, accelerator: str) -> str | None:
        return dict(self.modes).get(accelerator)


@dataclass(frozen=True)
class Workload:
    """What is computed."""

    model: Model
    weights: str
    seed: int
    task: str
    batch: int
    seq_len: int
    new_tokens: int | None

    @property
    def shape(self) -> str:
        return f"{self.batch}x{self.seq_len}" + (f"+{self.new_tokens}" if self.new_tokens else "")

    @property
    def positions(self) -> int:
        """The length of a sequence when the call ends."""
        return self.seq_len + (self.new_tokens or 0)

    @property
    def tokens(self) -> int:
        return self.batch * self.positions

    @property
    def heat(self) -> "HeatKey":
        return self.model, self.task

    @cached_property
    def id(self) -> str:
        model = self.model
        what = (self.weights, self.seed, self.task, self.batch, self.seq_len, self.new_tokens)
        return _hash(model.name, model.revision, model.config_json, *what)


@dataclass(frozen=True)
class Setup:
    """How it is computed."""

    framework: Framework
    accelerator: str
    mode: str
    device: str
    device_index: int
    dtype: str
    threads: int | None
    autograd: bool
    python: str | None
    interpreter: int  # which of the swept interpreters: unlike a path, the same on any machine
    replica: int

    @cached_property
    def id(self) -> str:
        where = (self.device, self.device_index, self.threads, self.interpreter, self.replica)
        return _hash(self.framework.name, self.mode, self.dtype, self.autograd, *where)

    @property
    def label(self) -> str:
        """Framework and mode, then whatever is not the default: ``tf-xla-cuda-bf16``."""
        parts = (
            self.framework.name,
            self.mode,
            f"cuda{self.device_index or ''}" if self.device == "cuda" else "",
            _SHORT_DTYPES[self.dtype],
            f"t{self.threads}" if self.threads else "",
            "autograd" if self.autograd else "",
            f"py{self.interpreter + 1}" if self.interpreter else "",
            f"r{self.replica}" if self.replica else "",
        )
        return "-".join(filter(None, parts))

    @property
    def can_be_reference(self) -> bool:
        return self.dtype == "float32" and self.accelerator in ("none", "eager")


@dataclass(frozen=True)
class Cell:
    workload: Workload
    setup: Setup
    position: int = field(default=0, compare=False)  # in its sweep, from 1
    rerun_of: str | None = field(default=None, compare=False)

    @cached_property
    def id(self) -> str:
        return _hash(self.workload.id, self.setup.id)

    @property
    def name(self) -> str:
        """MLflow cuts names short and merges those that begin alike, hence the number first."""
        workload = self.workload
        task = "" if workload.task == "forward" else f" {workload.task}"
        return f"{self.position} {workload.shape} {self.setup.label} {workload.model.name}{task}"


#: The cells of one workload, the baseline first.
Rivals = tuple[Cell, ...]
#: The workloads of one model and task.
Heat = tuple[Rivals, ...]
HeatKey = tuple[Model, str]


@dataclass(frozen=True)
class Measure:
    samples: int | None = None
    warmup: int | None = None
    max_seconds: float = 10
    precision: float = 0.02
    processes: int = 1
    margin: float = 0.03
    timeout: float = 600
    isolate: bool = False


@dataclass(frozen=True)
class Settings:
    """What holds for a whole sweep."""

    measure: Measure = Measure()
    memory_limit: int | None = None  # bytes
    lock_dir: str = "/tmp/duelbench-locks"
    fail_fast: bool = False


@dataclass(frozen=True)
class Tracking:
    uri: str | None = None
    experiment: str | None = None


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


def workloads_of(cells: Iterable[Cell]) -> list[Rivals]:
    return [tuple(rivals) for rivals in grouped(cells, lambda cell: cell.workload.id).values()]


def heats_of(cells: Iterable[Cell]) -> list[Heat]:
    heats = grouped(cells, lambda cell: cell.workload.heat)
    return [tuple(workloads_of(heat)) for heat in heats.values()]


def _hash(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]
