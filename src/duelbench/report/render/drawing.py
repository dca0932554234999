"""What all charts share: SVG as narrow as a phone, in the colour of the text around it."""

import io
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure

# In inches
WIDTH_IN = 3.7
LINE_HEIGHT_IN = 0.19
#: The room below a panel, for its ticks and its axis's name.
BOTTOM_MARGIN_IN = 0.45
#: Where a panel with a vertical axis begins and ends, as shares of the width.
PANEL_LEFT = 0.19
PANEL_RIGHT = 0.96
#: How many letters fit on a line of the legend.
LETTERS_PER_LINE = 40
#: Stands for the text's colour until the SVG is written.
INK = "#010203"
#: Matplotlib's settings, for ``rc_context``.
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "duelbench",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # placing titles and labels by measurement would double the time
    "axes.grid": True,
    "grid.alpha": 0.15,
    "text.color": INK,
    "axes.edgecolor": INK,
    "axes.labelcolor": INK,
    "grid.color": INK,
    "xtick.color": INK,
    "ytick.color": INK,
}


@dataclass(frozen=True)
class Chart:
    name: str  # ends its file's name
    caption: str
    svg: str


def wrapped(label: str) -> str:
    """Break a label into lines that fit the legend."""
    return textwrap.fill(label, LETTERS_PER_LINE, break_long_words=False)


def lines_in(texts: Iterable[str]) -> int:
    """Count the lines of all these texts."""
    return sum(text.count("\n") + 1 for text in texts)


def short_tick(value: float, _position: object) -> str:
    """Write a tick's number, with ``k`` from 10,000 on and ``M`` from ten million on."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= 10 * size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def svg_of(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", transparent=True, metadata={"Date": None})
    return text.getvalue().replace(f": {INK}", ": currentColor")
