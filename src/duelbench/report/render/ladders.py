"""Charts with a rung for each setup: the latencies of one shape, and the overall speed-ups."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from duelbench.report.content import quality
from duelbench.report.content.overall import Overall
from duelbench.report.content.sections import Section
from duelbench.report.render import drawing
from duelbench.report.render.drawing import INK, Chart
from duelbench.report.render.palette import Palette

#: The speed-ups' axis ends at one of these factors, to the left as to the right.
_ROUND_FACTORS = (1.1, 1.2, 1.5, 2, 3, 5, 10, 30, 100, 1000)
BAR_THICKNESS = 0.3  # of a rung's height


def latency_bars(section: Section, palette: Palette) -> Chart:
    """Draw the mean latency of each finished cell, for a section that has only one shape."""
    finished = [result for result in section.results if result.status == "ok"]
    names = [quality.marked(result.series, [result]) for result in finished]
    with matplotlib.rc_context(drawing.STYLE):
        figure, panel = ladder(names, "mean ms per call")
        for rung, result in enumerate(finished):
            panel.barh(
                rung,
                result.timed.latency_mean_ms,
                BAR_THICKNESS,
                xerr=result.timed.latency_std_ms,
                color=palette.colour(result.series),
                ecolor=INK,
            )
        panel.set_xlim(left=0)
        panel.xaxis.set_major_locator(MaxNLocator(5))
        panel.xaxis.set_major_formatter(FuncFormatter(drawing.short_tick))
        svg = drawing.svg_of(figure)
    return Chart("latency", "Mean latency, with one standard deviation.", svg)


def speedup_chart(overalls: Sequence[Overall], palette: Palette) -> Iterator[Chart]:
    """Yield the chart of overall speed-ups, unless no setup took turns with its baseline."""
    shown = [(overall, overall.paired_speedup) for overall in overalls if overall.paired_speedup]
    if not shown:
        return
    if len({overall.baseline for overall, _ in shown}) > 1:
        names = [f"{overall.marked_label} against {overall.baseline}" for overall, _ in shown]
    else:
        names = [overall.marked_label for overall, _ in shown]
    with matplotlib.rc_context(drawing.STYLE):
        figure, panel = ladder(names, "← slower than the baseline · faster →")
        panel.axvline(0, color=INK, linewidth=1, alpha=0.5)
        for rung, (overall, speedup) in enumerate(shown):
            panel.plot([math.log(speedup.value)], [rung], **palette.style(overall.label))
            if speedup.low and speedup.high:
                ends = math.log(speedup.low), math.log(speedup.high)
                panel.hlines(rung, *ends, color=palette.colour(overall.label), linewidth=2)
        _mark_factors(panel)
        svg = drawing.svg_of(figure)
    yield Chart("speedup", "Overall speed against the baseline, with its 95% interval.", svg)


def _mark_factors(panel: Any) -> None:
    """Mark an axis of logarithms with round factors. A vast interval runs off its edge."""
    log_reach = abs(panel.dataLim.intervalx).max()
    wide_enough = (factor for factor in _ROUND_FACTORS if math.log(factor) >= log_reach)
    outer = next(wide_enough, _ROUND_FACTORS[-1])
    inner_digits = 3 if outer < 2 else 2
    inner = float(f"{math.sqrt(outer):.{inner_digits}g}")
    ratios = [1 / outer, 1 / inner, 1, inner, outer]
    names = [f"{max(ratio, 1 / ratio):g}x" for ratio in ratios]
    panel.set_xticks([math.log(ratio) for ratio in ratios], names)
    panel.set_xlim(-1.1 * math.log(outer), 1.1 * math.log(outer))


def ladder(names: Sequence[str], axis_name: str, room_above_in: float = 0) -> tuple[Figure, Any]:
    """Return a figure and its panel, with rungs at 0, 1, 2 and so on, each below its name."""
    names = [drawing.wrapped(name) for name in names]
    most_lines = max(drawing.lines_in([name]) for name in names)
    rung_height_in = 0.28 + drawing.LINE_HEIGHT_IN * most_lines
    height_in = 0.55 + room_above_in + rung_height_in * len(names)
    figure = Figure((drawing.WIDTH_IN, height_in))
    figure.subplots_adjust(
        left=0.05, bottom=0.5 / height_in, right=0.95, top=1 - room_above_in / height_in
    )
    panel = figure.subplots()
    gap = 0.12 / rung_height_in  # between a rung and its name, in rungs
    for rung, name in enumerate(names):
        panel.text(0.01, rung - gap, name, va="bottom", transform=panel.get_yaxis_transform())
    # The axis points down, so that the first name is at the top.
    panel.set(xlabel=axis_name, yticks=[], ylim=(len(names) - 1 + 1.6 * gap, 1.2 * gap - 1))
    panel.set_axisbelow(True)
    panel.spines.left.set_visible(False)
    return figure, panel
