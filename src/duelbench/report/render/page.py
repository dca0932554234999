"""report.html: one file, with nothing to fetch."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from duelbench.core.cells import grouped
from duelbench.core.decision import Decision
from duelbench.core.equipment import environment_of
from duelbench.core.results import Result
from duelbench.report.content import (
    answer,
    budget,
    digits,
    page_tables,
    quality,
    recommendation,
    reruns,
    tune_races,
)
from duelbench.report.content.outcome import outcomes_of
from duelbench.report.content.places import places_of, script_command
from duelbench.report.content.provenance import provenance_of
from duelbench.report.content.remarks import reason_of, remarks
from duelbench.report.content.sections import Section, Shape, in_order, labels_of, sections_of
from duelbench.report.render.charts import Chart, Palette, charts_of, speedup_chart
from duelbench.report.render.tradeoff import palette_for, tradeoff_chart

#: Charts take about half a second a model. Later models still get every table.
_MOST_CHARTED = 12


@dataclass(frozen=True)
class Page:
    html: str
    charts: dict[str, str]  # SVG by file name


@dataclass(frozen=True)
class Tile:
    """One shape in the map of winners."""

    shape: Shape
    kind: str  # of its outcome, if the leader of its race has this shape
    leader: str
    doubts: list[str]
    failures: list[tuple[str, str]]  # who failed and how; why
    mark: str = ""  # of a lossy leader


def _tiles(section: Section) -> list[list[Tile]]:
    """A row for each batch size, unless there is only one length."""
    outcomes, tiles = outcomes_of(section.results), []
    for shape, row in section.grid.items():
        cells = list(row.values())
        outcome, failures = outcomes[cells[0].race], _failures(cells)
        if outcome.leader and any(cell is outcome.leader for cell in cells):
            tiles.append(
                Tile(
                    shape,
                    outcome.kind,
                    outcome.leader.series,
                    outcome.doubts,
                    failures,
                    quality.mark_of(outcome.leader),
                )
            )
        else:
            kind = "elsewhere" if any(cell.timing for cell in cells) else "none"
            tiles.append(Tile(shape, kind, "", [], failures))
    has_lengths = len({shape.seq_len for shape in section.grid}) > 1
    return list(grouped(tiles, lambda tile: has_lengths and tile.shape.batch).values())


def _failures(cells: Sequence[Result]) -> list[tuple[str, str]]:
    failed = grouped((r for r in cells if not r.timing), lambda r: (r.status, reason_of(r)))
    return [
        (status if alike == cells else f"{', '.join(r.series for r in alike)}: {status}", reason)
        for (status, reason), alike in failed.items()
    ]


def _breakable(text: str, sign: str = "/") -> Markup:
    """A line may end after that sign, as it may after a hyphen."""
    return Markup(f"{sign}<wbr>").join(map(escape, text.split(sign)))


def _inline(chart: Chart) -> Markup:
    """Matplotlib has escaped the text. Its numbered ids would repeat from chart to chart."""
    svg = chart.svg[chart.svg.index("<svg") :]
    return Markup(re.sub(r'<metadata>.*?</metadata>|(?<=<g) id="[\w.]+"', "", svg, flags=re.DOTALL))


@functools.cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"breakable": _breakable, "inline": _inline}
    templates.globals |= {
        "answer": answer,
        "budget": budget,
        "digits": digits,
        "tables": page_tables,
    }
    templates.globals |= {"quality": quality, "recommendation": recommendation}
    templates.globals |= {"tune_races": tune_races, "script_command": script_command}
    return templates.get_template("report.html")


def page_of(
    results: Sequence[Result],
    limits: budget.Budget | None = None,
    gaps: Sequence[str] = (),
    decision: Decision | None = None,
) -> Page:
    """``gaps`` are sentences on what the sweep lacks."""
    results = in_order(map(decision.judged, results) if decision else results)
    sections, overalls = sections_of(results), answer.overalls(results)
    labels = list(dict.fromkeys([*labels_of(results), *(one.label for one in overalls)]))
    palette = palette_for(decision, results) if decision else Palette(labels)
    charts = [charts_of(section, palette) for section in sections[:_MOST_CHARTED]]
    overview = list(speedup_chart(overalls, palette))
    tradeoff = list(tradeoff_chart(decision, palette)) if decision else []
    html = _template().render(
        decision=decision,
        opens_on_decision=decision and tune_races.is_deciding(results, decision),
        race_title=tune_races.title_of(results, decision),
        places=decision and places_of(decision, results),
        tradeoff=tradeoff,
        results=results,
        sections=sections,
        overalls=overalls,
        overview=overview,
        charts=charts,
        palette=palette,
        gaps=gaps,
        limits=limits or budget.Budget(),
        reruns=reruns.listings(results),
        provenance=provenance_of(results),
        environment=environment_of(results),
        remarks=remarks(results, most_reasons=100),
        tiles_of=_tiles,
    )
    files = {f"{chart.name}.svg": chart.svg for chart in (*overview, *tradeoff)}
    for number, (section, own) in enumerate(zip(sections, charts, strict=False), 1):
        model = re.sub(r"\W+", "-", section.title, flags=re.ASCII).strip("-")[-40:]
        files |= {f"{number}-{model}-{chart.name}.svg": chart.svg for chart in own}
    return Page(html, files)
