"""report.html: one file, without scripts or anything to fetch."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from duelbench.report import answer, budget, digits
from duelbench.report.charts import Chart, Palette, charts_of, speedup_chart
from duelbench.report.environment import environment_of
from duelbench.report.payoff import Payoff, payoff_of
from duelbench.report.sections import (
    Section,
    Shape,
    in_order,
    labels_of,
    sections_of,
)
from duelbench.report.terminal import remarks
from duelbench.results import Result

#: Charts take about half a second a model. Later models still get every table.
_MOST_CHARTED = 12


@dataclass(frozen=True)
class Page:
    html: str
    charts: dict[str, str]  # SVG by file name


@dataclass(frozen=True)
class Square:
    """One shape in the map of winners."""

    leaders: list[str]
    standing: str
    failures: list[str]


@dataclass(frozen=True)
class Fit:
    label: str
    largest: Shape | None
    memory_mb: float | None
    smallest_oom: Shape | None


def _square(row: dict[str, Result]) -> Square:
    leaders = [r for r in row.values() if r.standing in ("winner", "tie", "alone")]
    failed = [result for result in row.values() if result.status != "ok"]
    failures = [f"{result.series}: {result.status}" for result in failed]
    if len(failed) == len(row) and len({result.status for result in failed}) == 1:
        failures = [failed[0].status]
    standing = leaders[0].standing if leaders else "none" if len(failed) == len(row) else "behind"
    return Square([result.series for result in leaders], standing, failures)


def _tokens(shape: Shape) -> tuple[int, int]:
    return shape.batch * shape.seq_len, shape.seq_len


def _fit(section: Section, label: str) -> Fit:
    finished = section.finished(label)
    largest = max(finished, key=_tokens, default=None)
    beyond = [s for s, row in section.grid.items() if label in row and row[label].status == "oom"]
    memory_mb = finished[largest].memory_mb if largest else None
    return Fit(label, largest, memory_mb, min(beyond, key=_tokens, default=None))


def _payoffs(section: Section) -> dict[Shape, dict[str, Payoff]]:
    found: dict[Shape, dict[str, Payoff]] = {}
    for shape, row in section.grid.items():
        for label, result in row.items():
            if payoff := payoff_of(result, row.values()):
                found.setdefault(shape, {})[label] = payoff
    return found


def _data_uri(chart: Chart) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(chart.svg.encode()).decode()


def page_of(
    results: Sequence[Result], limits: budget.Budget | None = None, gaps: Sequence[str] = ()
) -> Page:
    """``gaps`` are sentences on what the sweep lacks."""
    results = in_order(results)
    sections, overalls = sections_of(results), answer.overalls(results)
    palette = Palette(list(dict.fromkeys([*labels_of(results), *(one.label for one in overalls)])))
    charts = [charts_of(section, palette) for section in sections[:_MOST_CHARTED]]
    overview = list(speedup_chart(overalls, palette))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = templates.get_template("report.html").render(
        results=results,
        sections=sections,
        overalls=overalls,
        overview=overview,
        charts=charts,
        palette=palette,
        gaps=gaps,
        limits=limits,
        choices=[budget.HEADER, *budget.lines(results, limits)] if limits else [],
        environment=environment_of(results),
        remarks=remarks(results, most_reasons=100),
        commands=list(dict.fromkeys(r.command for r in results if r.command)),
        answer=answer,
        digits=digits,
        Shape=Shape,
        square=_square,
        fit=_fit,
        payoffs_of=_payoffs,
        data_uri=_data_uri,
    )
    files = {f"{chart.name}.svg": chart.svg for chart in overview}
    for number, (section, own) in enumerate(zip(sections, charts, strict=False), 1):
        model = re.sub(r"\W+", "-", section.title, flags=re.ASCII).strip("-")[-40:]
        files |= {f"{number}-{model}-{chart.name}.svg": chart.svg for chart in own}
    return Page(html, files)
