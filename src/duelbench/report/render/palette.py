"""How each setup looks, the same in a page's charts and in its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from duelbench.core.colours import colours_of

#: Matplotlib's markers, each with the character that stands for it in a table.
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "P": "✚", "*": "★", "X": "✖"}
_DASHES = ("-", "--", "-.", ":")


@dataclass(frozen=True)
class Palette:
    """Setups differ in marker and dashes too, for print and for colours that are hard to tell."""

    labels: Sequence[str]
    #: For a label that is only another name for one of the others, that other label.
    same_as: Mapping[str, str] = field(default_factory=dict)

    def colour(self, label: str) -> str:
        return self._colours[self.same_as.get(label, label)]

    def symbol(self, label: str) -> str:
        """Return the label's marker as a character."""
        return _MARKERS[self._marker(label)]

    def style(self, label: str) -> dict[str, Any]:
        """Return the arguments with which Matplotlib draws the label's line."""
        dashes = _DASHES[self._index(label) % len(_DASHES)]
        return {"color": self.colour(label), "marker": self._marker(label), "linestyle": dashes}

    @cached_property
    def _colours(self) -> dict[str, str]:
        return colours_of(self.labels)

    def _index(self, label: str) -> int:
        return self.labels.index(self.same_as.get(label, label))

    def _marker(self, label: str) -> str:
        return list(_MARKERS)[self._index(label) % len(_MARKERS)]
