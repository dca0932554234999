"""A section's charts: latency, throughput and memory, against the batch and the length."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from duelbench.core.results import Result
from duelbench.report.content import quality
from duelbench.report.content.sections import Section, Shape
from duelbench.report.render import drawing
from duelbench.report.render.drawing import Chart
from duelbench.report.render.ladders import latency_bars
from duelbench.report.render.palette import Palette

_MOST_PANELS = 3
_MOST_TICKS = 6
_PANEL_HEIGHT_IN = 2.35
#: Where its values span more than this factor, a quantity that allows it gets a logarithmic axis.
_WIDEST_LINEAR_SPAN = 4
#: Beyond this factor, such an axis has ticks only at powers of ten.
_WIDEST_FINELY_TICKED_SPAN = 300


class _Band(NamedTuple):
    """A point of a line, and the shaded band around it."""

    low: float
    middle: float
    high: float


#: Stands for a cell that failed. NaN breaks the line there, rather than bridging the gap.
_GAP = _Band(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class _Quantity:
    """What a chart shows on its vertical axis."""

    name: str
    unit: str
    caption: str  # with a place for the name of the horizontal axis
    band_of: Callable[[Result], _Band]
    may_be_logarithmic: bool = False


@dataclass(frozen=True)
class _Dimension:
    """One of the two numbers of a shape."""

    name: str
    of: Callable[[Shape], int]


def _latency(result: Result) -> _Band:
    mean_ms = result.timed.latency_mean_ms
    std_ms = result.timed.latency_std_ms or 0
    low_ms = max(mean_ms - std_ms, mean_ms / 4)  # a logarithmic axis cannot show zero
    return _Band(low_ms, mean_ms, mean_ms + std_ms)


def _throughput(result: Result) -> _Band:
    """Return the throughput, with the relative spread of the latency turned upside down."""
    latency = _latency(result)
    middle = result.timed.throughput
    return _Band(
        middle * latency.middle / latency.high, middle, middle * latency.middle / latency.low
    )


def _memory(result: Result) -> _Band:
    peak_mb = result.memory_mb
    return _Band(peak_mb, peak_mb, peak_mb) if peak_mb else _GAP


_BATCH = _Dimension("batch", lambda shape: shape.batch)
_LENGTH = _Dimension("length", lambda shape: shape.seq_len)
_LATENCY = _Quantity(
    "latency",
    "mean ms per call",
    "Mean latency against {}, with one standard deviation.",
    _latency,
    may_be_logarithmic=True,
)
_TOKEN_THROUGHPUT = _Quantity(
    "throughput", "median tokens/s", "Median throughput against {}, with its spread.", _throughput
)
_ITEM_THROUGHPUT = replace(
    _TOKEN_THROUGHPUT, unit="items/s", caption="Throughput against {}, with its spread."
)
_MEMORY = _Quantity(
    "memory", "peak MB", "Peak memory against {}: the host's, or on CUDA the card's.", _memory
)


def charts_of(section: Section, palette: Palette) -> list[Chart]:
    """Draw lines against each dimension that was swept, or else bars for the only shape."""
    shapes = sorted({shape for label in section.labels for shape in section.cells_of(label)})
    if not shapes:
        return []
    swept = [axis for axis in (_BATCH, _LENGTH) if len(set(map(axis.of, shapes))) > 1]
    if not swept:
        return [latency_bars(section, palette)]
    throughput = _ITEM_THROUGHPUT if section.counts_items else _TOKEN_THROUGHPUT
    wanted = [(quantity, axis) for axis in swept for quantity in (_LATENCY, throughput)]
    if any(result.memory_mb for result in section.results):
        wanted.append((_MEMORY, swept[-1]))
    with matplotlib.rc_context(drawing.STYLE):
        return [_line_chart(section, shapes, quantity, axis, palette) for quantity, axis in wanted]


def _line_chart(
    section: Section,
    shapes: Sequence[Shape],
    quantity: _Quantity,
    axis: _Dimension,
    palette: Palette,
) -> Chart:
    """Draw a quantity against one dimension, in a panel for each of some values of the other."""
    fixed = _LENGTH if axis is _BATCH else _BATCH
    all_values = sorted(set(map(fixed.of, shapes)))
    shown_values = _evenly_spread(all_values, _MOST_PANELS)
    names = [drawing.wrapped(quality.marked(label, section.results)) for label in section.labels]
    legend_columns = 2 if max(map(len, names)) < drawing.LETTERS_PER_LINE / 2 - 2 else 1
    figure = _figure_for(len(shown_values), math.ceil(drawing.lines_in(names) / legend_columns))

    lines = {}  # the legend needs one for each label, from any panel
    panels = figure.subplots(len(shown_values), squeeze=False).flat
    for panel, value in zip(panels, shown_values, strict=True):
        panel_shapes = [shape for shape in shapes if fixed.of(shape) == value]
        x = [axis.of(shape) for shape in panel_shapes]
        for label in section.labels:
            cells = section.cells_of(label)
            bands = [
                quantity.band_of(cells[shape]) if shape in cells else _GAP for shape in panel_shapes
            ]
            lines[label] = _draw_line(panel, x, bands, label, palette)
        _scale_axes(panel, x, quantity)
        title = f"{fixed.name} {value}" if value else ""  # a length of 0 means that none was set
        panel.set(xlabel=axis.name, ylabel=quantity.unit, title=title)
    figure.legend(lines.values(), names, loc="upper center", ncols=legend_columns, frameon=False)

    caption = quantity.caption.format(axis.name)
    if shown_values != all_values:
        caption += f" {len(shown_values)} of {len(all_values)} values of {fixed.name}."
    return Chart(f"{quantity.name}-by-{axis.name}", caption, drawing.svg_of(figure))


def _evenly_spread(values: Sequence[int], most: int) -> list[int]:
    """Return at most so many of the values, with the first and the last among them."""
    if len(values) <= most:
        return list(values)
    return [values[round(step * (len(values) - 1) / (most - 1))] for step in range(most)]


def _figure_for(panels: int, legend_lines: int) -> Figure:
    """Return a figure with room for a legend, and for so many panels below it."""
    legend_in = 0.15 + drawing.LINE_HEIGHT_IN * legend_lines
    title_in = 0.25
    height_in = legend_in + _PANEL_HEIGHT_IN * panels
    figure = Figure((drawing.WIDTH_IN, height_in))
    figure.subplots_adjust(
        left=drawing.PANEL_LEFT,
        bottom=drawing.BOTTOM_MARGIN_IN / height_in,
        right=drawing.PANEL_RIGHT,
        top=1 - (legend_in + title_in) / height_in,
        hspace=0.44,
    )
    return figure


def _draw_line(
    panel: Any, x: Sequence[int], bands: Sequence[_Band], label: str, palette: Palette
) -> Any:
    """Draw one setup's line inside its band, and return the line."""
    lows, middles, highs = zip(*bands, strict=True)
    (line,) = panel.plot(x, middles, markersize=5, **palette.style(label))
    panel.fill_between(x, lows, highs, color=palette.colour(label), alpha=0.18, linewidth=0)
    return line


def _scale_axes(panel: Any, x: Sequence[int], quantity: _Quantity) -> None:
    panel.xaxis.set_label_coords(0.5, -0.16)
    panel.yaxis.set_label_coords(-0.18, 0.5)
    panel.set_xscale("log")
    ticks = _evenly_spread(x, _MOST_TICKS)
    panel.set_xticks(ticks, map(str, ticks))

    lowest, highest = panel.dataLim.intervaly
    if quantity.may_be_logarithmic and highest > _WIDEST_LINEAR_SPAN * lowest:
        panel.set_yscale("log")
        multiples = (1, 2, 5) if highest < _WIDEST_FINELY_TICKED_SPAN * lowest else (1,)
        panel.yaxis.set_major_locator(LogLocator(subs=multiples))
    elif math.isfinite(highest):  # a panel may have no point at all
        panel.set_ylim(0, highest * 1.08)
    panel.yaxis.set_major_formatter(FuncFormatter(drawing.short_tick))
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_minor_locator(NullLocator())
