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

# The names of a sweep's views.
RUNS = "Runs"
CHART = "Chart"
RERUNS = "Re-runs"

#: MLflow loads this many runs at first, and charts only those.
_LOADED_RUNS = 100
#: More lines are hard to read.
_MOST_LINES = 8
#: Of a re-run and its original. Their ids all stand in the view's filter.
_MOST_PAIRS = 40
#: A chart whose largest value is over so many times its smallest gets a logarithmic scale.
_LINEAR_RANGE = 30
#: The params that can be a chart's x axis, the preferred one first.
_AXES = ("batch", "seq_len")
_BY_POSITION = "metrics.`position`"
_SECTION_ID = "duelbench"


@dataclass(frozen=True)
class View:
    """One saved view of a sweep."""

    name: str
    key: str  # by which a link opens it
    state: dict[str, Any]  # in MLflow's schema
    detail: str = ""  # what it is narrowed to, in words
    #: The names of a chart's lines, by the ids of their runs.
    lines: Mapping[str, str] = field(default_factory=dict)
    reruns: Sequence[Result] = ()  # those that it shows beside their originals


def key_of(sweep_id: str, name: str = "") -> str:
    """Return the key of a sweep's view. Without a name, return how all its keys begin."""
    return f"duelbench-{sweep_id}.{name.lower()}"


def views_of(sweep_id: str, results: Sequence[Result], is_numbered: bool = True) -> list[View]:
    """Return the sweep's table, and its chart and its re-runs where it has anything for those.

    ``is_numbered`` is false for runs of the first releases, which have no metric ``position``.
    """
    views = [_table_view(sweep_id, results, is_numbered)]
    if timed := [result for result in results if result.timing]:
        colours = colours_of(result.series for result in results)
        views.append(_chart_view(sweep_id, timed, colours))
    if reruns := [result for result in results if result.rerun_of and result.run_id]:
        views.append(_reruns_view(sweep_id, reruns))
    return views


def _table_view(sweep_id: str, results: Sequence[Result], is_numbered: bool) -> View:
    state = columns.of_sweep(results) | {
        "searchFilter": of_sweep(sweep_id),
        "orderByKey": _BY_POSITION if is_numbered else "attributes.start_time",
        "orderByAsc": True,
    }
    return View(RUNS, key_of(sweep_id, RUNS), state)


@dataclass(frozen=True)
class _Charted:
    """The results that a chart shows, and how they fall into lines."""

    results: Sequence[Result]
    axis: str | None
    #: The other params of the workload in which they differ. Each value gets lines of its own.
    line_params: Sequence[str]
    #: The params that the chart is narrowed to.
    fixed_params: Mapping[str, str] = field(default_factory=dict)

    @property
    def lines(self) -> list[list[Result]]:
        def line_of(result: Result) -> tuple[str | None, ...]:
            return result.setup, *map(result.params.get, self.line_params)

        return list(grouped(self.results, line_of).values())

    @property
    def is_crowded(self) -> bool:
        has_too_many_lines = self.axis is not None and len(self.lines) > _MOST_LINES
        return has_too_many_lines or len(self.results) > _LOADED_RUNS

    @property
    def can_draw_lines(self) -> bool:
        """Whether each point of each line is one run. MLflow would average several."""
        axis = self.axis
        if not axis or not all(axis in result.params for result in self.results):
            return False
        return all(
            len({result.params[axis] for result in line}) == len(line) for line in self.lines
        )

    def narrowed(self) -> "_Charted":
        """Return only the results that have the first value of the first of ``line_params``."""
        param = self.line_params[0]
        value = next(result.params[param] for result in self.results if param in result.params)
        kept = [result for result in self.results if result.params.get(param) == value]
        line_params = [
            other for other in columns.varying(WORKLOAD_KEYS, kept) if other in self.line_params
        ]
        return _Charted(kept, self.axis, line_params, {**self.fixed_params, param: value})

    @property
    def detail(self) -> str:
        """What the chart is narrowed to, in words."""
        details = [f"{param}={value}" for param, value in self.fixed_params.items()]
        if len(self.results) > _LOADED_RUNS:
            details.append(f"the first {_LOADED_RUNS} runs")
        return ", ".join(details)


def _what_to_chart(timed: Sequence[Result]) -> _Charted:
    """Choose the x axis, and narrow the results until the chart can be read."""
    swept = [param for param in columns.varying(WORKLOAD_KEYS, timed) if param != "checkpoint"]
    axis = next((param for param in _AXES if param in swept), None)
    charted = _Charted(timed, axis, [param for param in swept if param != axis])
    while charted.line_params and charted.is_crowded:
        charted = charted.narrowed()
    return charted


def _chart_view(sweep_id: str, timed: Sequence[Result], colours: Mapping[str, str]) -> View:
    """Return a view with lines over the batch or the length, or else with bars."""
    charted = _what_to_chart(timed)
    axis = charted.axis if charted.can_draw_lines else None
    metrics = _metrics_to_chart(charted.results)
    state = {
        "searchFilter": _filter_of_chart(sweep_id, charted),
        "orderByKey": _BY_POSITION,
        "orderByAsc": True,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": [_card(metric, axis, charted.results) for metric in metrics],
        "compareRunSections": [
            {"uuid": _SECTION_ID, "name": "Speed", "display": True, "columns": 1, "cardHeight": 380}
        ],
        "isAccordionReordered": True,
        # MLflow adds bars for every other metric, which would be averages over a line's points.
        "chartsSearchFilter": "|".join(metrics),
    }
    line_names: dict[str, str] = {}
    if axis:
        # To MLflow, a line is a group of runs with the same tag.
        line_names = chart_lines.names_by_run(charted.lines, charted.line_params, colours)
        state["groupBy"] = {
            "aggregateFunction": "average",
            "groupByKeys": [{"mode": "tag", "groupByData": chart_lines.TAG}],
        }
    return View(CHART, key_of(sweep_id, CHART), state, charted.detail, lines=line_names)


def _metrics_to_chart(timed: Sequence[Result]) -> list[str]:
    """Return the latency, and a rate if there is one that every run has."""
    for rate in ("items_per_s", "tokens_per_s"):
        if all(getattr(result.timed, rate) for result in timed):
            return ["latency_mean_ms", rate]
    return ["latency_mean_ms"]


def _filter_of_chart(sweep_id: str, charted: _Charted) -> str:
    params = charted.fixed_params
    if any(re.search(r"""['"`\\]""", value) for value in params.values()):
        # A filter has no way to escape these signs.
        return _filter_of_ids(result.run_id for result in charted.results[:_LOADED_RUNS])
    conditions = (f"params.{param} = '{value}'" for param, value in params.items())
    return " and ".join([of_sweep(sweep_id), "tags.status = 'ok'", *conditions])


def _filter_of_ids(run_ids: Iterable[str]) -> str:
    quoted = (repr(run_id) for run_id in run_ids if run_id.isalnum())
    return f"attributes.run_id IN ({', '.join(quoted)})"


def _card(metric: str, axis: str | None, timed: Sequence[Result]) -> dict[str, Any]:
    """Return the chart of one metric: lines if there is an axis, and else bars."""
    card = {"uuid": metric, "metricSectionId": _SECTION_ID, "metricKey": metric, "type": "BAR"}
    if not axis:
        return card
    values = [getattr(result.timed, metric) for result in timed]
    return card | {
        "type": "LINE",
        "xAxisKey": "metric",
        "selectedXAxisMetricKey": axis,
        "useGlobalXaxisKey": False,
        "scaleType": "log" if max(values) > _LINEAR_RANGE * min(values) else "linear",
        "lineSmoothness": 0,
        "displayPoints": True,
    }


def _reruns_view(sweep_id: str, reruns: Sequence[Result]) -> View:
    """Return a table that has each re-run directly above its original."""
    shown = reruns[:_MOST_PAIRS]
    state = columns.of_reruns(shown) | {
        "searchFilter": _filter_of_ids(paired_run_ids(shown)),
        "orderByKey": f"tags.`{rerun_order.TAG}`",
        "orderByAsc": True,
    }
    detail = f"the first {_MOST_PAIRS}" if len(reruns) > _MOST_PAIRS else ""
    return View(RERUNS, key_of(sweep_id, RERUNS), state, detail, reruns=shown)


def paired_run_ids(results: Iterable[Result]) -> list[str]:
    """Return, for each re-run among the results, the id of its original's run and then its own."""
    reruns = (result for result in results if result.rerun_of)
    return [run_id for rerun in reruns for run_id in (rerun.rerun_of, rerun.run_id)]


def tag_of(view: View, sweep_id: str, created_ms: int) -> str:
    """Return the value of the view's tag, as MLflow's own "Save as new view" writes it."""
    state = json.dumps(view.state, separators=(",", ":"))
    name = f"{view.name} of {sweep_id}"
    return json.dumps({"name": name, "createdAt": created_ms, "state": state})


def unlisted(tag: str) -> str:
    """Return the tag as a bare state, which a link still opens and MLflow's menu leaves out.

    With 40 views in that menu, MLflow lets nobody save another.
    """
    try:
        return str(json.loads(tag)["state"])
    except (ValueError, LookupError, TypeError):
        return tag
