"""Where the time of a cell's call went, as ``profile=true`` records it."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

MATMUL = "matmul"
ATTENTION = "attention"
ELEMENTWISE = "elementwise"
MOVEMENT = "movement"
#: The time during which no kernel ran: Python, dispatch and scheduling.
OUTSIDE = "outside"
#: The time in kernels whose kind is unknown.
UNATTRIBUTED = "unattributed"
#: Each moment of a call belongs to exactly one of these.
KINDS = (MATMUL, ATTENTION, ELEMENTWISE, MOVEMENT, OUTSIDE, UNATTRIBUTED)

#: The value of the key ``profile`` that profiles only old and new code of which the new is slower.
IF_SLOWER = "slower"
# The files that a profiled cell gets.
TRACE_FILE = "trace.json.gz"
OPERATORS_FILE = "operators.csv"
#: How many operators a ``Profile`` holds. It is stored as one tag, whose length MLflow limits.
MOST_OPERATORS = 30
#: Beyond this factor from the timed call, a profile explains nothing.
_MOST_MISFIT = 1.3

METRIC_NAMES = (*(f"profile.{kind}_ms" for kind in KINDS), "profile.slowdown")


class Operator(NamedTuple):
    """All the kernels of one name and kind in a call."""

    name: str  # as its engine has it
    kind: str
    runs: float  # how often it ran in a call
    median_ms: float
    #: The standard error of that median.
    error_ms: float


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A few rounds, each with a call under the engine's profiler and one without it."""

    #: For each of ``KINDS``, the time of a call that it took in each round.
    rounds_ms: Mapping[str, Sequence[float]]
    #: The longest first.
    operators: Sequence[Operator]
    #: The time of a call under the profiler, over that without it.
    slowdown: float
    #: What the same calls took when the cell was timed. Requests at a rate are other calls, so
    #: there it is what the rounds' calls without the profiler took.
    timed_ms: float
    #: Some kernels may hold both linear layers and attention, so only the two kinds' sum compares.
    blends_attention: bool

    def ms_in(self, *kinds: str) -> float:
        """Return the time of a call that goes to these kinds."""
        return sum(statistics.median(self.rounds_ms[kind]) for kind in kinds)

    @property
    def total_ms(self) -> float:
        return self.ms_in(*KINDS)

    @property
    def adds_up(self) -> bool:
        """Whether its kinds come to about the call that was timed."""
        return 1 / _MOST_MISFIT <= self.total_ms / self.timed_ms <= _MOST_MISFIT

    def divided_by(self, count: int) -> Self:
        """Return it with the times of its kinds, and of the timed call, divided by this number."""
        rounds_ms = {kind: [ms / count for ms in times] for kind, times in self.rounds_ms.items()}
        return replace(self, rounds_ms=rounds_ms, timed_ms=self.timed_ms / count)

    @property
    def metrics(self) -> dict[str, float]:
        """The figures that MLflow gets to sort and chart by."""
        values = [*(self.ms_in(kind) for kind in KINDS), self.slowdown]
        return dict(zip(METRIC_NAMES, values, strict=True))

    @property
    def text(self) -> str:
        """Its stored form, which is JSON."""
        return json.dumps(vars(self), separators=(",", ":"))

    @classmethod
    def from_text(cls, text: str) -> Self:
        fields: dict[str, Any] = json.loads(text)
        fields["operators"] = [Operator(*operator) for operator in fields["operators"]]
        return cls(**fields)
