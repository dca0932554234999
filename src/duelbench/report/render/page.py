"""report.html: one file, with nothing to fetch."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from duelbench.core.decision import Decision
from duelbench.core.equipment import environment_of
from duelbench.core.results import Result
from duelbench.report.content import (
    answer,
    budget_table,
    digits,
    page_tables,
    profile_tables,
    reruns,
    section_tables,
    winners_map,
)
from duelbench.report.content.budget import Budget
from duelbench.report.content.decision import capacity, recommendation, tune_races
from duelbench.report.content.decision.links import links_of, script_command
from duelbench.report.content.overall import overalls_of
from duelbench.report.content.provenance import provenance_of
from duelbench.report.content.remarks import remarks
from duelbench.report.content.sections import Section, in_order, labels_of, sections_of
from duelbench.report.render.charts import charts_of
from duelbench.report.render.decision.capacity_chart import capacity_chart
from duelbench.report.render.decision.chart import palette_for, tradeoff_chart
from duelbench.report.render.drawing import Chart
from duelbench.report.render.ladders import speedup_chart
from duelbench.report.render.palette import Palette
from duelbench.report.render.profile_bars import profile_bars

#: Charts take about half a second a model. Later models still get every table.
_MOST_CHARTED_SECTIONS = 12
_MOST_REASONS = 100
#: A chart's file is named for at most so many characters from the end of its section's title.
_LONGEST_TITLE_IN_A_FILE_NAME = 40
#: Matplotlib's metadata, and its numbered ids, which would repeat from chart to chart.
_UNWANTED_IN_A_PAGE = re.compile(r'<metadata>.*?</metadata>|(?<=<g) id="[\w.]+"', re.DOTALL)


@dataclass(frozen=True)
class Page:
    html: str
    charts: dict[str, str]  # SVG by file name


def page_of(
    results: Sequence[Result],
    budget: Budget | None = None,
    gaps: Sequence[str] = (),
    decision: Decision | None = None,
) -> Page:
    """Return the page of these results, and its charts. ``gaps`` say what the sweep lacks."""
    results = in_order(map(decision.judged, results) if decision else results)
    sections = sections_of(results)
    overalls = overalls_of(results)
    if decision:
        palette = palette_for(decision, results)
    else:
        labels = [*labels_of(results), *(overall.label for overall in overalls)]
        palette = Palette(list(dict.fromkeys(labels)))
    charted_sections = sections[:_MOST_CHARTED_SECTIONS]
    section_charts = [
        [*profile_bars(section), *charts_of(section, palette)] for section in charted_sections
    ]
    overall_charts = list(speedup_chart(overalls, palette))
    decision_charts = []
    if decision:
        decision_charts = [*capacity_chart(decision, palette), *tradeoff_chart(decision, palette)]

    html = _template().render(
        results=results,
        sections=sections,
        overalls=overalls,
        gaps=gaps,
        budget=budget or Budget(),
        rerun_listings=reruns.listings_of(results),
        provenance=provenance_of(results),
        environment=environment_of(results),
        remarks=remarks(results, most_reasons=_MOST_REASONS),
        palette=palette,
        section_charts=section_charts,
        overall_charts=overall_charts,
        decision=decision,
        decision_charts=decision_charts,
        opens_on_decision=decision is not None and tune_races.is_deciding(results, decision),
        race_title=tune_races.title_of(results, decision),
        links=links_of(decision, results) if decision else None,
    )
    files = {f"{chart.name}.svg": chart.svg for chart in (*overall_charts, *decision_charts)}
    for index, charts in enumerate(section_charts):
        stem = f"{index + 1}-{_file_name_of(sections[index])}"
        files |= {f"{stem}-{chart.name}.svg": chart.svg for chart in charts}
    return Page(html, files)


def _file_name_of(section: Section) -> str:
    plain = re.sub(r"\W+", "-", section.title, flags=re.ASCII).strip("-")
    return plain[-_LONGEST_TITLE_IN_A_FILE_NAME:]


@functools.cache
def _template() -> jinja2.Template:
    folders = [Path(__file__).with_name(name) for name in ("templates", "decision")]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"breakable": _breakable, "inline": _inline}
    templates.globals |= {
        "section_tables": section_tables,
        "answer": answer,
        "budget_table": budget_table,
        "capacity": capacity,
        "digits": digits,
        "page_tables": page_tables,
        "profile_tables": profile_tables,
        "recommendation": recommendation,
        "script_command": script_command,
        "tune_races": tune_races,
        "winners_map": winners_map,
    }
    return templates.get_template("report.html")


def _breakable(text: str, sign: str = "/") -> Markup:
    """Escape the text, and let a line end after that sign, as it may after a hyphen."""
    return Markup(f"{sign}<wbr>").join(map(escape, text.split(sign)))


def _inline(chart: Chart) -> Markup:
    """Return a chart as an element of the page. Matplotlib has escaped its text."""
    element = chart.svg[chart.svg.index("<svg") :]
    return Markup(_UNWANTED_IN_A_PAGE.sub("", element))
