"""The chart of a decision: each candidate's speed against its agreement, or a generator's KL."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, MaxNLocator

from duelbench.core.decision import BASELINE, CONFIRMED, REJECTED, Candidate, Decision
from duelbench.core.results import Result
from duelbench.report.content.likeness import share_of
from duelbench.report.render import drawing
from duelbench.report.render.drawing import INK, Chart
from duelbench.report.render.palette import Palette

_CAPTION = (
    "Speed against {}. Finalists have their intervals, and the pick has a ring. Grey dots "
    "lost in the search, and grey crosses were rejected there, perhaps on few rows. The dashed "
    "line is {}."
)
#: A lossy setup that only the search has judged is drawn if its agreement is known this closely.
_WIDEST_AGREEMENT_INTERVAL = 0.01
_PANEL_HEIGHT_IN = 2.6


def palette_for(decision: Decision, results: Sequence[Result]) -> Palette:
    """Return one palette for the decision's chart and table, and for the race beside them.

    A candidate, its cell and its series have different names, and yet get one marker.
    """
    series_by_name = {result.label: result.series for result in results}
    for candidate in decision.candidates:
        if result := next(filter(candidate.is_of, results), None):
            series_by_name[candidate.name] = result.series
        elif candidate.stage == CONFIRMED:
            series_by_name[candidate.name] = candidate.name
    labels = list(dict.fromkeys([*series_by_name.values(), *series_by_name]))
    return Palette(labels, same_as=series_by_name)


def tradeoff_chart(decision: Decision, palette: Palette) -> Iterator[Chart]:
    """Yield the decision's chart, unless no finalist has a place in it."""
    shown = list(filter(_has_a_place, decision.candidates))
    finalists = [candidate for candidate in shown if candidate.stage == CONFIRMED]
    if not finalists:
        return
    lost_in_the_search = [candidate for candidate in shown if candidate.stage != CONFIRMED]
    has_several_batches = len({finalist.batch for finalist in finalists}) > 1
    most_kl = decision.wishes.max_kl
    names = [_legend_of(finalist) for finalist in finalists]

    with matplotlib.rc_context(drawing.STYLE):
        figure = figure_for(drawing.lines_in(names))
        panel = figure.subplots()
        limit = most_kl or 100 * (decision.wishes.min_agreement or 0)
        panel.axhline(limit, color=INK, linestyle="--", linewidth=1)
        for candidate in lost_in_the_search:
            marker = "x" if candidate.rejected else "."
            panel.plot(*_point_of(candidate), marker, color=INK, alpha=0.35)
        markers = [_draw_finalist(panel, finalist, palette) for finalist in finalists]
        if has_several_batches:  # a setup has the same marker at every batch
            for finalist in finalists:
                point = _point_of(finalist)
                panel.annotate(str(finalist.batch), point, (6, -12), textcoords="offset points")
        if decision.pick and decision.pick in finalists:
            panel.plot(*_point_of(decision.pick), "o", color=INK, markersize=15, fillstyle="none")
        _scale_axes(panel, most_kl)
        figure.legend(markers, names, loc="upper center", frameon=False)
        svg = drawing.svg_of(figure)

    if most_kl:
        caption = _CAPTION.format("KL divergence", "--max-kl")
    else:
        caption = _CAPTION.format("agreement", "--min-agreement")
        if all(candidate.agreement is None for candidate in shown):
            caption += " Without data, lossless setups are drawn at 100%."
    if has_several_batches:
        caption += " The number at a marker is its batch size."
    yield Chart("decision", caption, svg)


def _has_a_place(candidate: Candidate) -> bool:
    """Return whether both its speed and its agreement are known well enough to be drawn.

    On the search's few rows a lossy setup often changes nothing, which proves nothing. The
    changes for which one was rejected do.
    """
    if not candidate.speedup:
        return False
    if candidate.lossless or candidate.kl_divergence is not None:
        return True
    if candidate.agreement_low is None or candidate.agreement_high is None:
        return False
    if candidate.rejected and (candidate.agreement or 0) < 1:
        return True
    width = candidate.agreement_high - candidate.agreement_low
    return candidate.stage == CONFIRMED or width <= _WIDEST_AGREEMENT_INTERVAL


def _point_of(candidate: Candidate) -> tuple[float, float]:
    """Return its speed-up, and its agreement in percent or a generator's KL divergence."""
    if candidate.first_token_ms:
        return candidate.speedup or 0, candidate.kl_divergence or 0
    agreement = 1 if candidate.agreement is None else candidate.agreement
    return candidate.speedup or 0, 100 * agreement


def _legend_of(finalist: Candidate) -> str:
    """Name a finalist. A lossy embedder also gets its neighbours, since its cosine can flatter."""
    name = drawing.wrapped(f"{finalist.name} ({REJECTED})" if finalist.rejected else finalist.name)
    if finalist.lossless or finalist.is_baseline or finalist.neighbour_overlap is None:
        return name
    kept = share_of(
        finalist.neighbour_overlap,
        finalist.neighbour_overlap_low,
        finalist.neighbour_overlap_high,
        decimals=0,
    )
    return f"{name}\n{kept} of neighbours among {finalist.agreement_rows:,}"


def figure_for(legend_lines: int) -> Figure:
    """Return a figure for one panel, with room above it for a legend of so many lines."""
    legend_in = 0.2 + drawing.LINE_HEIGHT_IN * legend_lines
    height_in = legend_in + _PANEL_HEIGHT_IN
    figure = Figure((drawing.WIDTH_IN, height_in))
    figure.subplots_adjust(
        left=drawing.PANEL_LEFT,
        bottom=drawing.BOTTOM_MARGIN_IN / height_in,
        right=drawing.PANEL_RIGHT,
        top=1 - legend_in / height_in,
    )
    return figure


def _draw_finalist(panel: Any, finalist: Candidate, palette: Palette) -> Any:
    """Draw a finalist's marker on a cross of its two intervals, and return the marker."""
    x, y = _point_of(finalist)
    colour = palette.colour(finalist.name)
    if finalist.speedup_low and finalist.speedup_high:
        panel.hlines(y, finalist.speedup_low, finalist.speedup_high, color=colour)
    if finalist.kl_divergence_high is not None:
        panel.vlines(x, finalist.kl_divergence_low, finalist.kl_divergence_high, color=colour)
    elif finalist.agreement_low and finalist.agreement_high:
        panel.vlines(x, 100 * finalist.agreement_low, 100 * finalist.agreement_high, color=colour)
    without_a_line = palette.style(finalist.name) | {"linestyle": ""}
    (marker,) = panel.plot(x, y, **without_a_line)
    return marker


def _scale_axes(panel: Any, most_kl: float | None) -> None:
    panel.set_xlabel(f"speed against {BASELINE}")
    panel.margins(0.08)
    panel.set_xlim(left=0)
    panel.xaxis.set(major_locator=MaxNLocator(5), major_formatter=FormatStrFormatter("%gx"))
    if most_kl:  # linear up to the limit, and logarithmic beyond, where 4 bits may be
        panel.set_ylabel("KL divergence, nats")
        panel.set_yscale("symlog", linthresh=most_kl)
        panel.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        next_power_of_ten = 10 ** math.ceil(math.log10(panel.get_ylim()[1]))
        panel.set_ylim(-most_kl / 10, next_power_of_ten)
        return
    panel.set_ylabel("agreement, %")
    # The outermost two ticks lie beyond the axis, and no agreement is above 100%.
    panel.set_yticks([tick for tick in panel.get_yticks()[1:-1] if tick <= 100 + 1e-9])
