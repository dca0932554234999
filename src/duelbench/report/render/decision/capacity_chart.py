"""The chart of ``--goal capacity``: each finalist's p99 against the rate on one machine."""

from collections.abc import Iterator
from typing import Any

import matplotlib

from duelbench.core.capacity import Capacity
from duelbench.core.decision import Decision
from duelbench.report.render import drawing
from duelbench.report.render.decision.chart import figure_for
from duelbench.report.render.drawing import INK, Chart
from duelbench.report.render.palette import Palette

_CAPTION = (
    "The p99 against the rate on one machine, for each finalist. Lines are from a simulated queue, "
    "and markers were measured under real load, with their intervals. The level line is --max-p99."
)
_ON_THE_BAND = " The band is the pick's capacity."
#: The axis reaches to this many times the limit, or the quickest finalist's lowest p99.
_HEADROOM = 2.5


def capacity_chart(decision: Decision, palette: Palette) -> Iterator[Chart]:
    """Yield the chart, unless the decision had another goal."""
    capacities = {one.name: one.capacity for one in decision.candidates if one.capacity}
    limit_ms = decision.wishes.max_p99_ms
    if not (capacities and limit_ms):
        return
    names = [drawing.wrapped(name) for name in capacities]
    of_the_pick = decision.pick.capacity if decision.pick else None

    with matplotlib.rc_context(drawing.STYLE):
        figure = figure_for(drawing.lines_in(names))
        panel = figure.subplots()
        panel.axhline(limit_ms, color=INK, linestyle="--", linewidth=1)
        if of_the_pick:
            bracket = of_the_pick.promised_per_s, of_the_pick.high_per_s
            panel.axvspan(*bracket, color=INK, alpha=0.1, linewidth=0)
        lines = [_draw(panel, one, palette.style(name)) for name, one in capacities.items()]
        lowest_ms = [capacity.curve[0][1] for capacity in capacities.values()]
        panel.set_ylim(0, max(_HEADROOM * max(limit_ms, min(lowest_ms)), 1.2 * max(lowest_ms)))
        panel.set_xlim(left=0)
        panel.set(xlabel="requests a second", ylabel="p99, ms")
        figure.legend(lines, names, loc="upper center", frameon=False)
        svg = drawing.svg_of(figure)
    yield Chart("capacity", _CAPTION + (_ON_THE_BAND if of_the_pick else ""), svg)


def _draw(panel: Any, capacity: Capacity, style: dict[str, Any]) -> Any:
    """Draw one finalist's curve and its measured points, and return the line for the legend."""
    rates_per_s, p99s_ms = zip(*capacity.curve, strict=True)
    (line,) = panel.plot(rates_per_s, p99s_ms, markevery=[], **style)
    for load in capacity.loads:
        if load.p99_ms:
            panel.vlines(load.rate_per_s, load.p99_low_ms, load.p99_high_ms, color=style["color"])
            panel.plot(load.rate_per_s, load.p99_ms, **style)
    return line
