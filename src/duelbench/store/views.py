"""Preset views for MLflow's list of runs: which runs, which columns, which chart.

Their schema is MLflow's own and undocumented. ``tests/test_browser.py`` pins what is used here.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from duelbench.cells import grouped
from duelbench.declare import Key, params_under
from duelbench.keys import SETUP_KEYS, WORKLOAD_KEYS
from duelbench.results import Result
from duelbench.store.runs import of_sweep

#: MLflow loads this many runs at first, and charts only those.
_LOADED = 100
_MOST_SERIES, _MOST_PAIRS = 8, 40

_HOW, _MODEL = ("params.framework", "params.mode"), "params.model"
#: A longer name would push the figures off a laptop's screen, so it stands behind them.
_SHORT_MODEL = 26
_FIGURES = (
    *("metrics.batch", "metrics.seq_len", "metrics.latency_mean_ms", "metrics.latency_std_ms"),
    *("metrics.speedup", "tags.status"),
)
_MORE = (
    *("tags.verdict", "tags.baseline", "metrics.latency_median_ms", "metrics.latency_p95_ms"),
    *("metrics.peak_memory_mb", "tags.reason"),
)
_OF_A_RERUN = (
    *("tags.setup", "metrics.batch", "metrics.seq_len", "tags.status", "metrics.latency_median_ms"),
    *("metrics.original_median_ms", "metrics.median_change_pct", "params.model"),
    "tags.rerun_changes",
)
#: Shown in other columns, or by the mode.
_SAID_ANYWAY = ("framework", "accelerator", "mode", "model", "checkpoint", "batch", "seq_len")


@dataclass(frozen=True)
class View:
    name: str
    key: str
    state: dict[str, Any]
    detail: str = ""  # on what it leaves out

    @property
    def is_chart(self) -> bool:
        return "compareRunCharts" in self.state


def key_of(sweep_id: str, name: str = "") -> str:
    return f"duelbench-{sweep_id}.{name.lower()}"


def views_of(sweep_id: str, results: Sequence[Result], is_numbered: bool = True) -> list[View]:
    """Runs of the first releases have no metric ``position`` to be sorted by."""
    keys = (*WORKLOAD_KEYS, *SETUP_KEYS)
    swept = [f"params.{name}" for name in _varying(keys, results) if name not in _SAID_ANYWAY]
    order = "metrics.`position`" if is_numbered else "attributes.start_time"
    is_short = max(len(result.model) for result in results) <= _SHORT_MODEL
    lossy = [result for result in results if result.lossy]
    quality = "metrics.agreement" if any(r.agreement_rows for r in lossy) else "tags.notes"
    qualities = [quality] if lossy else []
    if any(result.neighbour_overlap is not None for result in lossy):
        qualities.append("metrics.neighbour_overlap")
    figures = [*_FIGURES[:-1], *qualities, _FIGURES[-1]]
    middle = [_MODEL, *swept, *figures] if is_short else [*swept, *figures, _MODEL]
    listed = _table([*_HOW, *middle, *_MORE], results)
    listed |= {"searchFilter": of_sweep(sweep_id), "orderByKey": order, "orderByAsc": True}
    views = [View("Runs", key_of(sweep_id, "runs"), listed)]
    if finished := [result for result in results if result.timing]:
        views.append(_chart(sweep_id, finished))
    if reruns := [result for result in results if result.rerun_of and result.run_id]:
        views.append(_reruns(sweep_id, reruns))
    return views


def usual_table() -> dict[str, Any]:
    """For runs of any sweep."""
    return _table([*_HOW, _MODEL, *_FIGURES, *_MORE], [])


def _varying(keys: tuple[Key, ...], results: Sequence[Result]) -> list[str]:
    own = [params_under(keys, result.params) for result in results]
    names = dict.fromkeys(name for params in own for name in params)
    return [name for name in names if len({params.get(name) for params in own}) > 1]


def _table(columns: Sequence[str], results: Sequence[Result]) -> dict[str, Any]:
    widths = {}
    for kind, _, name in (column.partition(".") for column in columns):
        texts = [
            result.setup if name == "setup" else result.params.get(name, "") for result in results
        ]
        least = {"model": 0 if results else 23, "mode": 11, "baseline": 14, "status": 8}.get(
            name, 0
        )
        letters = (
            50 if name in ("reason", "rerun_changes", "notes") else max([least, *map(len, texts)])
        )
        widths[f"{kind}.`{name}`"] = min(max(7 * len(name) + 28, 7 * letters + 24), 440)
    # Neither can be hidden. The first has a green tick for every answer, `oom` too, which its
    # least width cuts off. The second would be taken for a latency.
    name, created = "attributes.`Run Name`", "runDateAndNestInfo"
    return {
        "selectedColumns": list(widths),
        "columnOrder": [name, created, *widths, "duration"],
        "columnWidths": {name: 160, created: 24, **widths},
    }


def _chart(sweep_id: str, finished: Sequence[Result]) -> View:
    """Lines are groups of runs, which MLflow averages, so each must have one run for a point."""
    others = [name for name in _varying(WORKLOAD_KEYS, finished) if name != "checkpoint"]
    axis = next((name for name in ("batch", "seq_len") if name in others), None)
    others = [name for name in others if name != axis]

    def lines() -> list[list[Result]]:
        return list(grouped(finished, lambda r: (r.setup, *map(r.params.get, others))).values())

    fixed: dict[str, str] = {}
    while others and (len(finished) > _LOADED or (axis and len(lines()) > _MOST_SERIES)):
        name = others[0]
        fixed[name] = next(r.params[name] for r in finished if name in r.params)
        finished = [result for result in finished if result.params.get(name) == fixed[name]]
        others = [other for other in _varying(WORKLOAD_KEYS, finished) if other in others]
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
    if is_lines:
        keys = [("tag", "setup"), *(("param", name) for name in others)]
        by = [{"mode": mode, "groupByData": name} for mode, name in keys]
        state["groupBy"] = {"aggregateFunction": "average", "groupByKeys": by}
    details = [f"{name}={value}" for name, value in fixed.items()]
    details += [f"the first {_LOADED} runs"] * (len(finished) > _LOADED)
    return View("Chart", key_of(sweep_id, "chart"), state, ", ".join(details))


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
    """Sorted by something that each pair shares, and has to itself."""
    shown = reruns[:_MOST_PAIRS]
    has_setups = all(result.setup == result.original_setup for result in shown)
    changed = {change.partition(":")[0] for result in shown for change in result.rerun_changes}
    has_workloads = changed.isdisjoint(key.param for key in WORKLOAD_KEYS)
    is_same = has_workloads and (has_setups or not shown[0].original_setup)
    shared = "cell_id" if is_same else "workload_id" if has_workloads else "setup"
    state = _table(_OF_A_RERUN, shown) | {
        "searchFilter": _with_ids(one for r in shown for one in (r.rerun_of, r.run_id)),
        "orderByKey": f"tags.`{shared}`",
        "orderByAsc": True,
    }
    detail = f"the first {_MOST_PAIRS}" * (len(reruns) > _MOST_PAIRS)
    return View("Re-runs", key_of(sweep_id, "re-runs"), state, detail)


def tag_of(view: View, sweep_id: str, at_ms: int) -> str:
    """As MLflow's own "Save as new view" writes it."""
    state = json.dumps(view.state, separators=(",", ":"))
    return json.dumps({"name": f"{view.name} of {sweep_id}", "createdAt": at_ms, "state": state})
