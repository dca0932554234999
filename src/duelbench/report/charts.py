"""Charts as SVG. Setups differ in marker and dashes as well as in colour."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from duelbench.report.answer import Overall
from duelbench.report.sections import Section, Shape
from duelbench.results import Result

#: Okabe and Ito's palette, less its yellow, which is faint on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = (
    ("o", "●"),
    ("s", "■"),
    ("^", "▲"),
    ("D", "◆"),
    ("v", "▼"),
    ("P", "✚"),
    ("*", "★"),
    ("X", "✖"),
)
_DASHES = ("-", "--", "-.", ":")
_MOST_PANELS = 3
_MOST_TICKS = 8
_LETTER_INCHES = 0.07
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "duelbench",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # placing titles and labels by measurement would double the time
    "axes.grid": True,
    "grid.color": "#e6e6e6",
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
    """The same look for a setup throughout a report."""

    labels: Sequence[str]

    def colour(self, label: str) -> str:
        return _COLOURS[self.labels.index(label) % len(_COLOURS)]

    def symbol(self, label: str) -> str:
        return _MARKERS[self.labels.index(label) % len(_MARKERS)][1]

    def style(self, label: str) -> dict[str, Any]:
        place = self.labels.index(label)
        marker, dashes = _MARKERS[place % len(_MARKERS)][0], _DASHES[place % len(_DASHES)]
        return {"color": self.colour(label), "marker": marker, "linestyle": dashes}


def _latency(result: Result) -> Band:
    mean, std = result.timed.latency_mean_ms, result.timed.latency_std_ms or 0
    return max(mean - std, mean / 4), mean, mean + std  # a log axis cannot show zero


def _throughput(result: Result) -> Band:
    low, mean, high = _latency(result)
    middle = result.timed.tokens_per_s
    return middle * mean / high, middle, middle * mean / low


def _memory(result: Result) -> Band:
    used_mb = result.memory_mb or math.nan
    return used_mb, used_mb, used_mb


_QUANTITIES: dict[str, tuple[str, str, Callable[[Result], Band]]] = {
    "latency": ("ms per call", "Mean latency against {}, with one standard deviation.", _latency),
    "throughput": ("tokens/s", "Throughput against {}, with the latency's spread.", _throughput),
    "memory": ("peak MB", "Peak memory against {}: the host's, or on CUDA the card's.", _memory),
}


def charts_of(section: Section, palette: Palette) -> list[Chart]:
    shapes = {shape for label in section.labels for shape in section.finished(label)}
    swept = [axis for axis in _AXES if len({getattr(shape, axis) for shape in shapes}) > 1]
    with matplotlib.rc_context(_STYLE):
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
    other = next(name for name in _AXES if name != axis)
    x_name, panel_name = _AXES[axis]
    every = sorted({getattr(shape, other) for shape in shapes})
    panels = _spread(every, _MOST_PANELS)
    entry_width = 0.7 + _LETTER_INCHES * max(map(len, section.labels))
    width = max(0.7 + 3 * len(panels), entry_width)
    columns = min(len(section.labels), int(width / entry_width))
    height = 3 + 0.22 * math.ceil(len(section.labels) / columns)
    figure = Figure((width, height))
    figure.subplots_adjust(0.75 / width, 0.5 / height, 1 - 0.15 / width, 2.65 / height, 0.28)
    handles = {}
    for panel, fixed in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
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
            panel.fill_between(x, low, high, color=palette.colour(label), alpha=0.15, linewidth=0)
        _dress(panel, sorted(x), is_log=quantity == "latency")
        panel.set(xlabel=x_name, title=f"{panel_name} {fixed}")
    figure.axes[0].set_ylabel(unit)
    figure.legend(handles.values(), handles, loc="upper center", ncols=columns, frameon=False)
    shown = f" {len(panels)} of {len(every)} values of {panel_name}." if panels != every else ""
    return Chart(f"{quantity}-by-{x_name}", caption.format(x_name) + shown, _svg(figure))


def _dress(panel: Any, x: Sequence[int], is_log: bool) -> None:
    panel.xaxis.set_label_coords(0.5, -0.13)
    panel.yaxis.set_label_coords(-0.2, 0.5)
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
    figure = Figure(
        (max(6.5, 4.5 + _LETTER_INCHES * max(map(len, names))), 0.9 + 0.32 * len(names)),
        layout="constrained",
    )
    panel = figure.subplots()
    panel.set_yticks(range(len(names)), names)
    panel.set(xlabel=unit, ylim=(len(names) - 0.4, -0.6), axisbelow=True)
    panel.grid(False, axis="y")
    return figure, panel


def _bars(section: Section, palette: Palette) -> Chart:
    finished = [result for result in section.results if result.status == "ok"]
    figure, panel = _ladder([result.series for result in finished], "ms per call")
    for place, result in enumerate(finished):
        std = result.timed.latency_std_ms
        colour = palette.colour(result.series)
        panel.barh(place, result.timed.latency_mean_ms, 0.6, xerr=std, color=colour)
    return Chart("latency", "Mean latency, with one standard deviation.", _svg(figure))


def speedup_chart(overalls: Sequence[Overall], palette: Palette) -> Iterator[Chart]:
    shown = [(overall, overall.speedup) for overall in overalls if overall.speedup]
    if not shown:
        return
    baselines = {overall.baseline for overall, _ in shown}
    names = [o.label + (f" / {o.baseline}" if len(baselines) > 1 else "") for o, _ in shown]
    against = "the baseline" if len(baselines) > 1 or len(min(baselines)) > 30 else min(baselines)
    with matplotlib.rc_context(_STYLE):
        figure, panel = _ladder(names, f"speed relative to {against} (right is faster)")
        panel.axvline(1, color="#555555", linewidth=1)
        for place, (overall, estimate) in enumerate(shown):
            style = palette.style(overall.label)
            panel.plot([estimate.value], [place], **style)
            if estimate.low and estimate.high:
                panel.hlines(place, estimate.low, estimate.high, color=style["color"], linewidth=2)
        svg = _svg(figure)
    yield Chart("speedup", "Geometric-mean speed-up, with its 95% interval.", svg)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()
