"""Preset views for MLflow's list of runs: which runs, which columns, which chart.

Their schema is MLflow's own and undocumented. ``tests/e2e/test_browser.py`` pins what is used here.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from duelbench.core.cells import grouped
from duelbench.core.colours import colours_of
from duelbench.core.keys import WORKLOAD_KEYS
from duelbench.core.results import Result
from duelbench.store.mlflow import chart_lines, columns, rerun_order
from duelbench.store.mlflow.runs import of_sweep

RUNS, CHART, RERUNS = "Runs", "Chart", "Re-runs"
#: MLflow loads this many runs at first, and charts only those.
_LOADED = 100
_MOST_SERIES, _MOST_PAIRS = 8, 40


@dataclass(frozen=True)
class View:
    name: str
    key: str
    state: dict[str, Any]
    detail: str = ""  # on what it leaves out
    #: The names of a chart's lines, by the ids of their runs.
    lines: Mapping[str, str] = field(default_factory=dict)
    reruns: Sequence[Result] = ()  # those that it shows beside their originals


def key_of(sweep_id: str, name: str = "") -> str:
    return f"duelbench-{sweep_id}.{name.lower()}"


def views_of(sweep_id: str, results: Sequence[Result], is_numbered: bool = True) -> list[View]:
    """Runs of the first releases have no metric ``position`` to be sorted by."""
    order = "metrics.`position`" if is_numbered else "attributes.start_time"
    listed = columns.of_sweep(results)
    listed |= {"searchFilter": of_sweep(sweep_id), "orderByKey": order, "orderByAsc": True}
    views = [View(RUNS, key_of(sweep_id, RUNS), listed)]
    if finished := [result for result in results if result.timing]:
        views.append(_chart(sweep_id, finished, colours_of(result.series for result in results)))
    if reruns := [result for result in results if result.rerun_of and result.run_id]:
        views.append(_reruns(sweep_id, reruns))
    return views


def _chart(sweep_id: str, finished: Sequence[Result], colours: Mapping[str, str]) -> View:
    """Lines are groups of runs, which MLflow averages, so each must have one run for a point."""
    others = [name for name in columns.varying(WORKLOAD_KEYS, finished) if name != "checkpoint"]
    axis = next((name for name in ("batch", "seq_len") if name in others), None)
    others = [name for name in others if name != axis]

    def lines() -> list[list[Result]]:
        return list(grouped(finished, lambda r: (r.setup, *map(r.params.get, others))).values())

    fixed: dict[str, str] = {}
    while others and (len(finished) > _LOADED or (axis and len(lines()) > _MOST_SERIES)):
        name = others[0]
        fixed[name] = next(r.params[name] for r in finished if name in r.params)
        finished = [result for result in finished if result.params.get(name) == fixed[name]]
        others = [other for other in columns.varying(WORKLOAD_KEYS, finished) if other in others]
    has_axis = axis and all(axis in result.params for result in finished)
    is_lines = has_axis and all(
        len({r.params[str(axis)] for r in line}) == len(line) for line in lines()
    )
    charted = _charted(finished)
    state = {
        "searchFilter": _finished_with(sweep_id, fixed, finished),
        "orderByKey": "metrics.`position`",
        "orderByAsc": True,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": [_card(m, axis if is_lines else None, finished) for m in charted],
        "compareRunSections": [
            {"uuid": "duelbench", "name": "Speed", "display": True, "columns": 1, "cardHeight": 380}
        ],
        "isAccordionReordered": True,
        # MLflow adds bars for every other metric, which would be averages over a line's points.
        "chartsSearchFilter": "|".join(charted),
    }
    names: dict[str, str] = {}
    if is_lines:
        names = chart_lines.names_by_run(lines(), others, colours)
        by = [{"mode": "tag", "groupByData": chart_lines.TAG}]
        state["groupBy"] = {"aggregateFunction": "average", "groupByKeys": by}
    details = [f"{name}={value}" for name, value in fixed.items()]
    details += [f"the first {_LOADED} runs"] * (len(finished) > _LOADED)
    return View(CHART, key_of(sweep_id, CHART), state, ", ".join(details), lines=names)


def _charted(finished: Sequence[Result]) -> list[str]:
    """The latency, and a rate if there is one that every run has."""
    rates = ("items_per_s", "tokens_per_s")
    shared = [name for name in rates if all(getattr(r.timed, name) for r in finished)]
    return ["latency_mean_ms", *shared[:1]]


def _finished_with(sweep_id: str, params: dict[str, str], finished: Sequence[Result]) -> str:
    if any(re.search(r"""['"`\\]""", value) for value in params.values()):  # no way to escape them
        return _with_ids(result.run_id for result in finished[:_LOADED])
    conditions = (f"params.{name} = '{value}'" for name, value in params.items())
    return " and ".join([of_sweep(sweep_id), "tags.status = 'ok'", *conditions])


def _with_ids(run_ids: Iterable[str]) -> str:
    return f"attributes.run_id IN ({', '.join(repr(one) for one in run_ids if one.isalnum())})"


def _card(metric: str, axis: str | None, finished: Sequence[Result]) -> dict[str, Any]:
    card = {"uuid": metric, "metricSectionId": "duelbench", "metricKey": metric, "type": "BAR"}
    if not axis:
        return card
    values = [getattr(result.timed, metric) for result in finished]
    return card | {
        "type": "LINE",
        "xAxisKey": "metric",
        "selectedXAxisMetricKey": axis,
        "useGlobalXaxisKey": False,
        "scaleType": "log" if max(values) > 30 * min(values) else "linear",
        "lineSmoothness": 0,
        "displayPoints": True,
    }


def _reruns(sweep_id: str, reruns: Sequence[Result]) -> View:
    shown = reruns[:_MOST_PAIRS]
    state = columns.of_reruns(shown) | {
        "searchFilter": _with_ids(one for r in shown for one in (r.rerun_of, r.run_id)),
        "orderByKey": f"tags.`{rerun_order.TAG}`",
        "orderByAsc": True,
    }
    detail = f"the first {_MOST_PAIRS}" * (len(reruns) > _MOST_PAIRS)
    return View(RERUNS, key_of(sweep_id, RERUNS), state, detail, reruns=shown)


def tag_of(view: View, sweep_id: str, at_ms: int) -> str:
    """As MLflow's own "Save as new view" writes it."""
    state = json.dumps(view.state, separators=(",", ":"))
    return json.dumps({"name": f"{view.name} of {sweep_id}", "createdAt": at_ms, "state": state})


def unlisted(tag: str) -> str:
    """Return the tag as a bare state, which a link still opens and MLflow's menu leaves out.

    With 40 views in that menu, MLflow lets nobody save another.
    """
    try:
        return str(json.loads(tag)["state"])
    except (ValueError, LookupError, TypeError):
        return tag
