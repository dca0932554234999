"""Stacked bars of where each setup's time goes, with one chart for each profiled shape."""

from collections.abc import Iterator, Sequence

import matplotlib
from matplotlib.ticker import FuncFormatter, MaxNLocator

from duelbench.core import profiles
from duelbench.core.cells import grouped
from duelbench.core.results import Result
from duelbench.report.content import explanation, profile_tables, quality
from duelbench.report.content.sections import Section, Shape, shape_of
from duelbench.report.render import drawing, ladders
from duelbench.report.render.drawing import Chart

#: They differ in lightness too, for print and for colours that are hard to tell apart.
_COLOURS = {
    profiles.MATMUL: "#3b6fb6",
    profiles.ATTENTION: "#8ecae6",
    profiles.ELEMENTWISE: "#e08214",
    profiles.MOVEMENT: "#f6d37a",
    profiles.OUTSIDE: "#8c8c8c",
    profiles.UNATTRIBUTED: "#c51b7d",
}
#: Of more shapes, the smallest and the largest get a chart. The table has them all.
_MOST_SHAPES = 4
_LEGEND_HEIGHT_IN = 0.65


def profile_bars(section: Section) -> Iterator[Chart]:
    by_shape = list(grouped(profile_tables.profiled_in(section), shape_of).items())
    if len(by_shape) > _MOST_SHAPES:
        by_shape = [by_shape[0], by_shape[-1]]
    for shape, results in by_shape:
        yield _bars_of(shape, results)


def _bars_of(shape: Shape, results: Sequence[Result]) -> Chart:
    names = [quality.marked(result.series, [result]) for result in results]
    with matplotlib.rc_context(drawing.STYLE):
        figure, panel = ladders.ladder(names, "ms per call", room_above_in=_LEGEND_HEIGHT_IN)
        ends_ms = [0.0] * len(results)
        for kind, colour in _COLOURS.items():
            times_ms = [result.profiled.ms_in(kind) for result in results if result.profiled]
            if kind == profiles.UNATTRIBUTED and not any(times_ms):
                continue
            rungs, label = range(len(results)), explanation.NAMES[kind]
            panel.barh(rungs, times_ms, ladders.BAR_THICKNESS, ends_ms, color=colour, label=label)
            ends_ms = [end_ms + time_ms for end_ms, time_ms in zip(ends_ms, times_ms, strict=True)]
        panel.set_xlim(0, 1.03 * max(ends_ms))
        panel.xaxis.set_major_locator(MaxNLocator(5))
        panel.xaxis.set_major_formatter(FuncFormatter(drawing.short_tick))
        figure.legend(loc="upper left", ncols=2, frameon=False, handlelength=1, columnspacing=1)
        svg = drawing.svg_of(figure)
    name = f"profile-{shape.batch}x{shape.seq_len}"
    return Chart(name, f"Where a call's time goes at {shape}.", svg)
