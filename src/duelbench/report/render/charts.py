"""Charts as SVG, each as narrow as a phone, and drawn in the colour of the text around it."""

import io
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from duelbench.core.colours import colours_of
from duelbench.core.results import Result
from duelbench.report.content import quality
from duelbench.report.content.answer import Overall
from duelbench.report.content.sections import Section, Shape

_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "P": "✚", "*": "★", "X": "✖"}
_DASHES = ("-", "--", "-.", ":")
_MOST_PANELS, _MOST_TICKS = 3, 6
# In inches
WIDTH, _PANEL, LINE = 3.7, 2.35, 0.19
#: How many letters fit on a line of the legend.
_LETTERS = 40
#: Stands for the text's colour until the SVG is written.
INK = "#010203"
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
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "grid.color"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), INK),
}
_AXES = {"batch": ("batch", "length"), "seq_len": ("length", "batch")}

Band = tuple[float, float, float]  # low, middle, high


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    svg: str


@dataclass(frozen=True)
class Palette:
    """Setups differ in marker and dashes too, for print and for colours that are hard to tell."""

    labels: Sequence[str]

    @cached_property
    def _colours(self) -> dict[str, str]:
        return colours_of(self.labels)

    def colour(self, label: str) -> str:
        return self._colours[label]

    def _marker(self, label: str) -> str:
        return list(_MARKERS)[self.labels.index(label) % len(_MARKERS)]

    def symbol(self, label: str) -> str:
        return _MARKERS[self._marker(label)]

    def style(self, label: str) -> dict[str, Any]:
        dashes = _DASHES[self.labels.index(label) % len(_DASHES)]
        return {"color": self.colour(label), "marker": self._marker(label), "linestyle": dashes}


def _latency(result: Result) -> Band:
    mean, std = result.timed.latency_mean_ms, result.timed.latency_std_ms or 0
    return max(mean - std, mean / 4), mean, mean + std  # a log axis cannot show zero


def _throughput(result: Result) -> Band:
    low, mean, high = _latency(result)
    middle = result.timed.throughput
    return middle * mean / high, middle, middle * mean / low


def _memory(result: Result) -> Band:
    used_mb = result.memory_mb or math.nan
    return used_mb, used_mb, used_mb


_QUANTITIES: dict[str, tuple[str, str, Callable[[Result], Band]]] = {
    "latency": (
        "mean ms per call",
        "Mean latency against {}, with one standard deviation.",
        _latency,
    ),
    "throughput": (
        "median tokens/s",
        "Median throughput against {}, with its spread.",
        _throughput,
    ),
    "memory": ("peak MB", "Peak memory against {}: the host's, or on CUDA the card's.", _memory),
}


def charts_of(section: Section, palette: Palette) -> list[Chart]:
    shapes = {shape for label in section.labels for shape in section.finished(label)}
    swept = [axis for axis in _AXES if len({getattr(shape, axis) for shape in shapes}) > 1]
    with matplotlib.rc_context(STYLE):
        if not swept:
            return [_bars(section, palette)] if shapes else []
        wanted = [(quantity, axis) for axis in swept for quantity in ("latency", "throughput")]
        if any(result.memory_mb for result in section.results):
            wanted.append(("memory", swept[-1]))
        return [_lines(section, shapes, *pair, palette) for pair in wanted]


def _spread(values: Sequence[int], most: int) -> list[int]:
    if len(values) <= most:
        return list(values)
    return [values[round(step * (len(values) - 1) / (most - 1))] for step in range(most)]


def _lines(
    section: Section, shapes: set[Shape], quantity: str, axis: str, palette: Palette
) -> Chart:
    unit, caption, band_of = _QUANTITIES[quantity]
    if quantity == "throughput" and unit != section.throughput_unit:
        unit, caption = section.throughput_unit, "Throughput against {}, with its spread."
    other = next(name for name in _AXES if name != axis)
    x_name, panel_name = _AXES[axis]
    every = sorted({getattr(shape, other) for shape in shapes})
    panels = _spread(every, _MOST_PANELS)
    names = [wrapped(quality.marked(label, section.results)) for label in section.labels]
    columns = 2 if max(map(len, names)) < _LETTERS / 2 - 2 else 1
    legend = 0.15 + LINE * math.ceil(sum(name.count("\n") + 1 for name in names) / columns)
    height = legend + _PANEL * len(panels)
    figure = Figure((WIDTH, height))
    figure.subplots_adjust(0.19, 0.45 / height, 0.96, 1 - (legend + 0.25) / height, hspace=0.44)
    handles = {}
    for panel, fixed in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
        for label in section.labels:
            # Where a cell failed, NaN breaks the line rather than bridging the gap.
            points = [
                (getattr(shape, axis), *(band_of(r) if r and r.status == "ok" else [math.nan] * 3))
                for shape, row in section.grid.items()
                if getattr(shape, other) == fixed and shape in shapes
                for r in [row.get(label)]
            ]
            x, low, middle, high = zip(*points, strict=True)
            (handles[label],) = panel.plot(x, middle, markersize=5, **palette.style(label))
            panel.fill_between(x, low, high, color=palette.colour(label), alpha=0.18, linewidth=0)
        _dress(panel, sorted(x), is_log=quantity == "latency")
        panel.set(xlabel=x_name, ylabel=unit, title=f"{panel_name} {fixed}" if fixed else "")
    figure.legend(handles.values(), names, loc="upper center", ncols=columns, frameon=False)
    shown = f" {len(panels)} of {len(every)} values of {panel_name}." if panels != every else ""
    return Chart(f"{quantity}-by-{x_name}", caption.format(x_name) + shown, svg_of(figure))


def wrapped(label: str) -> str:
    return textwrap.fill(label, _LETTERS, break_long_words=False)


def _dress(panel: Any, x: Sequence[int], is_log: bool) -> None:
    panel.xaxis.set_label_coords(0.5, -0.16)
    panel.yaxis.set_label_coords(-0.18, 0.5)
    panel.set_xscale("log")
    ticks = _spread(x, _MOST_TICKS)
    panel.set_xticks(ticks, map(str, ticks))
    low, high = panel.dataLim.intervaly
    if is_log and high > 4 * low:
        panel.set_yscale("log")
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    elif math.isfinite(high):
        panel.set_ylim(0, high * 1.08)
    panel.yaxis.set_major_formatter(FuncFormatter(_short))
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_minor_locator(NullLocator())


def _short(value: float, _position: object) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= 10 * size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def _ladder(names: Sequence[str], unit: str) -> tuple[Figure, Any]:
    """One rung for each name, which stands above it."""
    names = list(map(wrapped, names))
    rung = 0.28 + LINE * max(name.count("\n") + 1 for name in names)
    figure = Figure((WIDTH, height := 0.55 + rung * len(names)))
    figure.subplots_adjust(0.05, 0.5 / height, 0.95, 1)
    panel = figure.subplots()
    step = 0.12 / rung
    for place, name in enumerate(names):
        panel.text(0.01, place - step, name, va="bottom", transform=panel.get_yaxis_transform())
    panel.set(xlabel=unit, yticks=[], ylim=(len(names) - 1 + 1.6 * step, 1.2 * step - 1))
    panel.set_axisbelow(True)
    panel.spines.left.set_visible(False)
    return figure, panel


def _bars(section: Section, palette: Palette) -> Chart:
    finished = [result for result in section.results if result.status == "ok"]
    names = [quality.marked(result.series, [result]) for result in finished]
    figure, panel = _ladder(names, "mean ms per call")
    for place, result in enumerate(finished):
        mean, std = result.timed.latency_mean_ms, result.timed.latency_std_ms
        panel.barh(place, mean, 0.3, xerr=std, color=palette.colour(result.series), ecolor=INK)
    panel.set_xlim(left=0)
    panel.xaxis.set(major_locator=MaxNLocator(5), major_formatter=FuncFormatter(_short))
    return Chart("latency", "Mean latency, with one standard deviation.", svg_of(figure))


def speedup_chart(overalls: Sequence[Overall], palette: Palette) -> Iterator[Chart]:
    shown = [(overall, overall.paired_speedup) for overall in overalls if overall.paired_speedup]
    if not shown:
        return
    has_many = len({overall.baseline for overall, _ in shown}) > 1
    names = [one.marked[0] + f" against {one.baseline}" * has_many for one, _ in shown]
    with matplotlib.rc_context(STYLE):
        figure, panel = _ladder(names, "← slower than the baseline · faster →")
        panel.axvline(0, color=INK, linewidth=1, alpha=0.5)
        for place, (overall, estimate) in enumerate(shown):
            style = palette.style(overall.label)
            panel.plot([math.log(estimate.value)], [place], **style)
            if estimate.low and estimate.high:
                ends = math.log(estimate.low), math.log(estimate.high)
                panel.hlines(place, *ends, color=style["color"], linewidth=2)
        # Round factors, as far to the left as to the right. A vast interval runs off the edge.
        reach = min(max(abs(panel.dataLim.intervalx).max(), 0.05), math.log(1000))
        far = next(f for f in (1.1, 1.2, 1.5, 2, 3, 5, 10, 30, 100, 1000) if math.log(f) >= reach)
        near = float(f"{math.sqrt(far):.{3 if far < 2 else 2}g}")
        factors = [1 / far, 1 / near, 1, near, far]
        panel.set_xticks(list(map(math.log, factors)), [f"{max(f, 1 / f):g}x" for f in factors])
        panel.set_xlim(-1.1 * math.log(far), 1.1 * math.log(far))
        svg = svg_of(figure)
    yield Chart("speedup", "Overall speed against the baseline, with its 95% interval.", svg)


def svg_of(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", transparent=True, metadata={"Date": None})
    return text.getvalue().replace(f": {INK}", ": currentColor")
