"""The one rule for whether a figure fits a limit, for budgets, ``tune`` and the gate alike."""

import enum
from dataclasses import dataclass

from duelbench.core.results import Estimate

#: Stands for a divisor of 0, so that a miss is vast and can still be ordered.
_TINY = 1e-9


class Fit(enum.Enum):
    FITS = enum.auto()
    MISSES = enum.auto()
    #: The figure is unknown, has no interval, or has one that reaches to both sides of the limit.
    UNDECIDED = enum.auto()


@dataclass(frozen=True)
class Limit:
    """The most or the least that a figure may be. The bound itself fits."""

    bound: float
    is_upper: bool

    @classmethod
    def at_most(cls, bound: float) -> "Limit":
        return cls(bound, is_upper=True)

    @classmethod
    def at_least(cls, bound: float) -> "Limit":
        return cls(bound, is_upper=False)

    @classmethod
    def on_slowdown(cls, threshold: float) -> "Limit":
        """Return the limit on new time over old that allows a share of ``threshold`` more."""
        return cls.at_most(1 + threshold)

    def allows(self, value: float) -> bool:
        """Return whether a single number is within the limit."""
        return value <= self.bound if self.is_upper else value >= self.bound

    def judge(self, figure: Estimate | None, *, by_value_alone: bool = False) -> Fit:
        """Return whether the figure's whole interval is within the limit, or all of it beyond.

        With ``by_value_alone`` the interval is ignored, and only an unknown figure is undecided.
        """
        if figure is None:
            return Fit.UNDECIDED
        if by_value_alone:
            return Fit.FITS if self.allows(figure.value) else Fit.MISSES
        best_end = figure.low if self.is_upper else figure.high
        worst_end = figure.high if self.is_upper else figure.low
        if worst_end is not None and self.allows(worst_end):
            return Fit.FITS
        if best_end is not None and not self.allows(best_end):
            return Fit.MISSES
        return Fit.UNDECIDED

    def times_beyond(self, value: float) -> float:
        """Return by what factor a positive number misses the limit. It is above 1 if it does."""
        return value / self.bound if self.is_upper else self.bound / max(value, _TINY)


def figure_of(
    value: float | None, low: float | None = None, high: float | None = None
) -> Estimate | None:
    """Return a figure from its stored fields, or None if it was not measured."""
    return None if value is None else Estimate(value, low, high)
