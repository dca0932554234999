"""What fails a gate, as the ``--fail-...`` flags say it."""

import re
from dataclasses import dataclass

from duelbench.core import parsers
from duelbench.stats.limits import Limit

#: The slowdown that fails ``gate`` where no flag sets one. ``compare`` has no default.
USUAL_SLOWDOWN = 0.10
_PERCENTAGE = re.compile(r"\s*(\d*\.?\d+)\s*%\s*")


@dataclass(frozen=True)
class Growth:
    """How much the peak of memory may grow: by a share of the old peak, or else by a size."""

    share: float = 0
    mb: float = 0

    def __str__(self) -> str:
        return f"{self.mb:,.0f} MB" if self.mb else f"{self.share * 100:g}%"

    def limit_in_mb(self, old_peak_mb: float) -> Limit:
        """Return the limit on the growth from that peak."""
        return Limit.at_most(self.mb + self.share * old_peak_mb)


@dataclass(frozen=True)
class Thresholds:
    """The changes that fail a gate. It is false if there are none."""

    slower: float | None = None  # as a share of the old time
    larger: Growth | None = None
    other_outputs: bool = False

    def __bool__(self) -> bool:
        return self != Thresholds()


def parse_percentage(text: str) -> float:
    """Return a percentage as a share. It needs its sign, since 10 and 0.1 could both mean 10%."""
    match = _PERCENTAGE.fullmatch(text)
    if not match:
        raise ValueError("Use a percentage with its sign, such as 10%.")
    return float(match[1]) / 100


def parse_growth(text: str) -> Growth:
    try:
        if "%" in text:
            return Growth(share=parse_percentage(text))
        return Growth(mb=parsers.size(text) / 1e6)
    except ValueError:
        raise ValueError("Use a percentage such as 10%, or a size such as 50MB.") from None
