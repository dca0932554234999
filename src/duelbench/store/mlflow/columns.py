"""The columns of MLflow's list of runs: which, in what order, and how wide."""

from collections.abc import Sequence
from typing import Any

from duelbench.core.decision import OUTCOME_TAG, STAGE_TAG
from duelbench.core.declare import Key, params_under
from duelbench.core.keys import SETUP_KEYS, WORKLOAD_KEYS
from duelbench.core.results import Result

#: What a window of 1366 pixels leaves beside MLflow's menu and the runs' names.
_ROOM_PX = 882
_NAME_PX, _WIDEST_PX = 132, 440

_STATUS, _MEAN, _STD = "tags.status", "metrics.latency_mean_ms", "metrics.latency_std_ms"
_SPEEDUP = "metrics.speedup"
#: The keys that have a column even if they were not swept.
_HOW = {"framework": "params.framework", "mode": "params.mode"}
_WHAT = {"model": "params.model", "batch": "metrics.batch", "seq_len": "metrics.seq_len"}
#: Shown by the mode, and by the model.
_SAID_ANYWAY = ("accelerator", "checkpoint")
_MORE = (
    *("tags.verdict", "tags.baseline", "metrics.latency_median_ms", "metrics.latency_p95_ms"),
    *("metrics.peak_memory_mb", "tags.reason"),
)
_OF_A_RERUN = (
    *(_STATUS, "tags.setup", "metrics.batch", "metrics.seq_len", "metrics.latency_median_ms"),
    *("metrics.original_median_ms", "metrics.median_change_pct", "params.model"),
    "tags.rerun_changes",
)
#: How many letters the columns of sentences show, and those of a table for any sweep.
_LETTERS = {"baseline": 14, "notes": 28, "reason": 50, "rerun_changes": 50}
_USUAL_LETTERS = {"model": 23, "mode": 11, "status": 8}


def of_sweep(results: Sequence[Result]) -> dict[str, Any]:
    """Return a view's columns. Where not all fit on a laptop, those that tell least go behind."""
    swept = [n for n in varying((*WORKLOAD_KEYS, *SETUP_KEYS), results) if n not in _SAID_ANYWAY]
    named = _HOW | {name: f"params.{name}" for name in swept if name not in _WHAT} | _WHAT
    keys = {n: column for n, column in named.items() if any(n in r.params for r in results)}
    telling = [column for name, column in keys.items() if name in swept]
    telling.sort(key=lambda column: _width_px(column, results))
    same = [column for name, column in keys.items() if name not in swept]
    same.sort(key=lambda column: _width_px(column, results))
    qualities = _qualities(results)
    if any(STAGE_TAG in result.facts for result in results):
        qualities.append(f"tags.{OUTCOME_TAG}")

    in_front, room_px = set(), _ROOM_PX
    for column in (_STATUS, _MEAN, _SPEEDUP, *qualities, *telling, _STD, *same):
        if (width_px := _width_px(column, results)) <= room_px:
            in_front.add(column)
            room_px -= width_px
    columns = [_STATUS, *keys.values(), _MEAN, _STD, _SPEEDUP, *qualities]
    columns.sort(key=lambda column: column not in in_front)
    return _table([*columns, *_MORE], results)


def of_reruns(reruns: Sequence[Result]) -> dict[str, Any]:
    return _table(_OF_A_RERUN, reruns)


def of_any_sweep() -> dict[str, Any]:
    return _table([_STATUS, *_HOW.values(), *_WHAT.values(), _MEAN, _STD, _SPEEDUP, *_MORE], [])


def varying(keys: tuple[Key, ...], results: Sequence[Result]) -> list[str]:
    """Return the params of these keys in which the results differ."""
    own = [params_under(keys, result.params) for result in results]
    names = dict.fromkeys(name for params in own for name in params)
    return [name for name in names if len({params.get(name) for params in own}) > 1]


def _qualities(results: Sequence[Result]) -> list[str]:
    """Return the columns that say what lossy setups do to the answers."""
    if not (lossy := [result for result in results if result.lossy]):
        return []
    columns = ["metrics.agreement" if any(r.agreement_rows for r in lossy) else "tags.notes"]
    if any(result.neighbour_overlap is not None for result in lossy):
        columns.append("metrics.neighbour_overlap")
    return columns


def _width_px(column: str, results: Sequence[Result]) -> int:
    name = column.partition(".")[2]
    texts = [(dict(r.params) | {"setup": r.setup, "status": r.status}).get(name) for r in results]
    longest = max((len(text or "") for text in texts), default=_USUAL_LETTERS.get(name, 0))
    heading_px, text_px = 7 * len(name) + 28, 6 * _LETTERS.get(name, longest) + 38
    return min(max(heading_px, text_px), _WIDEST_PX)


def _table(columns: Sequence[str], results: Sequence[Result]) -> dict[str, Any]:
    widths = {"{}.`{}`".format(*c.split(".", 1)): _width_px(c, results) for c in columns}
    # Neither can be hidden. The first has a green tick for every answer, `oom` too, which its
    # least width cuts off. The second would be taken for a latency.
    name, created = "attributes.`Run Name`", "runDateAndNestInfo"
    return {
        "selectedColumns": list(widths),
        "columnOrder": [name, created, *widths, "duration"],
        "columnWidths": {name: _NAME_PX, created: 24, **widths},
    }
