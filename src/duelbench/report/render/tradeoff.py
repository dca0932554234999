"""The chart of a decision: each candidate's speed against its agreement."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, MaxNLocator

from duelbench.core.decision import BASELINE, CONFIRMED, REJECTED, Candidate, Decision
from duelbench.core.results import Result
from duelbench.report.content.likeness import share_of
from duelbench.report.render.charts import INK, LINE, STYLE, WIDTH, Chart, Palette, svg_of, wrapped

_CAPTION = (
    "Speed against agreement. Finalists have their 95% intervals, and the pick has a ring. Grey "
    "dots lost in the search, less those whose agreement it left open. The dashed line is "
    "--min-agreement."
)
_WIDEST = 0.01
_ON_BATCHES = " The number at a marker is its batch size."
_WITHOUT_DATA = " Without data, lossless setups are drawn at 100%."


@dataclass(frozen=True)
class _SharedPalette(Palette):
    """A candidate, its cell and its series have different names, and yet one marker."""

    series: Mapping[str, str]  # by the other names

    def colour(self, label: str) -> str:
        return super().colour(self.series.get(label, label))

    def symbol(self, label: str) -> str:
        return super().symbol(self.series.get(label, label))

    def style(self, label: str) -> dict[str, Any]:
        return super().style(self.series.get(label, label))


def palette_for(decision: Decision, results: Sequence[Result]) -> Palette:
    """Return one palette for the decision's chart and table, and for the race beside them."""
    series = {result.label: result.series for result in results}
    for one in decision.candidates:
        if own := next(filter(one.is_of, results), None):
            series[one.name] = own.series
        elif one.stage == CONFIRMED:
            series[one.name] = one.name
    return _SharedPalette(list(dict.fromkeys([*series.values(), *series])), series)


def _place(one: Candidate) -> tuple[float, float]:
    return one.speedup or 0, 100 * (1 if one.agreement is None else one.agreement)


def _has_a_place(one: Candidate) -> bool:
    """On the search's few rows a lossy setup often changes nothing, which proves nothing."""
    if one.lossless or one.agreement_low is None or one.agreement_high is None:
        return one.lossless
    return one.stage == CONFIRMED or one.agreement_high - one.agreement_low <= _WIDEST


def _neighbours_of(one: Candidate) -> str:
    """Return a second line for a lossy embedder's legend, since its cosine can flatter it."""
    if one.lossless or one.is_baseline or one.neighbour_overlap is None:
        return ""
    kept = share_of(one.neighbour_overlap, one.neighbour_overlap_low, one.neighbour_overlap_high, 0)
    return f"\n{kept} of neighbours among {one.agreement_rows:,}"


def _legend_of(one: Candidate) -> str:
    name = f"{one.name} ({REJECTED})" if one.rejected else one.name
    return wrapped(name) + _neighbours_of(one)


def tradeoff_chart(decision: Decision, palette: Palette) -> Iterator[Chart]:
    shown = [one for one in decision.candidates if one.speedup and _has_a_place(one)]
    if not (finalists := [one for one in shown if one.stage == CONFIRMED]):
        return
    has_batches = len({one.batch for one in finalists}) > 1
    names = list(map(_legend_of, finalists))
    legend = 0.2 + LINE * sum(name.count("\n") + 1 for name in names)
    with matplotlib.rc_context(STYLE):
        figure = Figure((WIDTH, height := legend + 2.6))
        figure.subplots_adjust(0.19, 0.45 / height, 0.96, 1 - legend / height)
        panel = figure.subplots()
        panel.axhline(100 * decision.wishes.min_agreement, color=INK, linestyle="--", linewidth=1)
        for one in (one for one in shown if one.stage != CONFIRMED):
            panel.plot(*_place(one), ".", color=INK, alpha=0.35)
        handles = [_drawn(panel, one, palette) for one in finalists]
        if has_batches:  # a setup has one marker at every batch
            for one in finalists:
                panel.annotate(str(one.batch), _place(one), (6, -12), textcoords="offset points")
        if decision.pick in finalists:
            panel.plot(*_place(finalists[0]), "o", color=INK, markersize=15, fillstyle="none")
        panel.set(xlabel=f"speed against {BASELINE}", ylabel="agreement, %")
        panel.margins(0.08)
        panel.set_xlim(left=0)
        panel.xaxis.set(major_locator=MaxNLocator(5), major_formatter=FormatStrFormatter("%gx"))
        panel.set_yticks([tick for tick in panel.get_yticks()[1:-1] if tick <= 100 + 1e-9])
        figure.legend(handles, names, loc="upper center", frameon=False)
        svg = svg_of(figure)
    has_data = any(one.agreement is not None for one in shown)
    caption = _CAPTION if has_data else _CAPTION + _WITHOUT_DATA
    yield Chart("decision", caption + _ON_BATCHES if has_batches else caption, svg)


def _drawn(panel: Any, one: Candidate, palette: Palette) -> Any:
    (x, y), colour = _place(one), palette.colour(one.name)
    if one.speedup_low and one.speedup_high:
        panel.hlines(y, one.speedup_low, one.speedup_high, color=colour)
    if one.agreement_low and one.agreement_high:
        panel.vlines(x, 100 * one.agreement_low, 100 * one.agreement_high, color=colour)
    return panel.plot(x, y, **palette.style(one.name) | {"linestyle": ""})[0]
