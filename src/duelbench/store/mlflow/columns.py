"""The columns of MLflow's list of runs: which, in what order, and how wide."""

from collections.abc import Sequence
from typing import Any

from duelbench.core import profiles
from duelbench.core.decision import OUTCOME_TAG, STAGE_TAG
from duelbench.core.declare import Key, params_under
from duelbench.core.keys import SETUP_KEYS, WORKLOAD_KEYS
from duelbench.core.results import Result

#: What a window of 1366 pixels leaves beside MLflow's menu and the runs' names.
_ROOM_PX = 882
_RUN_NAME_PX = 132
#: The least that MLflow allows for the column of start times.
_CREATED_PX = 24
_WIDEST_PX = 440
# A heading and a text each take so much for a letter, and so much around them.
_HEADING_LETTER_PX = 7
_HEADING_MARGIN_PX = 28
_TEXT_LETTER_PX = 6
_TEXT_MARGIN_PX = 38

_STATUS = "tags.status"
_MEAN = "metrics.latency_mean_ms"
_STD = "metrics.latency_std_ms"
_SPEEDUP = "metrics.speedup"
_COLUMNS_UNDER_A_RATE = ("metrics.response_p99_ms", "metrics.capacity_per_s")
_COLUMNS_OF_PROFILES = (
    *(f"metrics.{name}" for name in profiles.METRIC_NAMES), "metrics.gflops", "metrics.peak_share",
)  # fmt: skip
# By their params, the keys that have a column even if they were not swept.
_SETUP_COLUMNS = {"framework": "params.framework", "mode": "params.mode"}
_WORKLOAD_COLUMNS = {
    "model": "params.model",
    "batch": "metrics.batch",
    "seq_len": "metrics.seq_len",
}
#: These need no column, since the mode and the model show them.
_IMPLIED_KEYS = ("accelerator", "checkpoint")
#: The columns at the right end of every table.
_LAST_COLUMNS = (
    "tags.verdict", "tags.baseline", "metrics.latency_median_ms", "metrics.latency_p95_ms",
    "metrics.peak_memory_mb", "tags.reason",
)  # fmt: skip
_RERUN_COLUMNS = (
    _STATUS, "tags.setup", "metrics.batch", "metrics.seq_len", "metrics.latency_median_ms",
    "metrics.original_median_ms", "metrics.median_change_pct", "params.model", "tags.rerun_changes",
)  # fmt: skip
#: How many letters the columns of long texts show.
_FIXED_LETTERS = {"baseline": 14, "notes": 28, "reason": 50, "rerun_changes": 50}
#: How many letters other columns show where there are no results to go by.
_USUAL_LETTERS = {"model": 23, "mode": 11, "status": 8}


def of_sweep(results: Sequence[Result]) -> dict[str, Any]:
    """Return a view's columns. Where not all fit on a laptop, those that tell least go behind."""
    swept = [
        param
        for param in varying((*WORKLOAD_KEYS, *SETUP_KEYS), results)
        if param not in _IMPLIED_KEYS
    ]
    key_columns = _key_columns(swept, results)
    narrowest_first = sorted(key_columns, key=lambda param: _width_px(key_columns[param], results))
    swept_columns = [key_columns[param] for param in narrowest_first if param in swept]
    constant_columns = [key_columns[param] for param in narrowest_first if param not in swept]
    further_columns = _quality_columns(results)
    if any(result.rate for result in results):
        further_columns = [*_COLUMNS_UNDER_A_RATE, *further_columns]

    by_importance = [
        _STATUS, _MEAN, _SPEEDUP, *further_columns, *swept_columns, _STD, *constant_columns,
    ]  # fmt: skip
    fitting = _those_that_fit(by_importance, results)
    columns = [_STATUS, *key_columns.values(), _MEAN, _STD, _SPEEDUP, *further_columns]
    in_front = [column for column in columns if column in fitting]
    behind = [column for column in columns if column not in fitting]
    if any(result.profiled for result in results):
        behind += _COLUMNS_OF_PROFILES
    return _table([*in_front, *behind, *_LAST_COLUMNS], results)


def of_reruns(reruns: Sequence[Result]) -> dict[str, Any]:
    """Return the columns that set re-runs against their originals."""
    return _table(_RERUN_COLUMNS, reruns)


def of_any_sweep() -> dict[str, Any]:
    """Return the columns of a list of runs that has no view."""
    keys = [*_SETUP_COLUMNS.values(), *_WORKLOAD_COLUMNS.values()]
    return _table([_STATUS, *keys, _MEAN, _STD, _SPEEDUP, *_LAST_COLUMNS], [])


def varying(keys: tuple[Key, ...], results: Sequence[Result]) -> list[str]:
    """Return the params of these keys in which the results differ."""
    params_by_result = [params_under(keys, result.params) for result in results]
    names = dict.fromkeys(name for params in params_by_result for name in params)
    return [name for name in names if len({params.get(name) for params in params_by_result}) > 1]


def _key_columns(swept: Sequence[str], results: Sequence[Result]) -> dict[str, str]:
    """Return the columns of the usual keys and the swept ones, by their params and in order."""
    swept_columns = {param: f"params.{param}" for param in swept if param not in _WORKLOAD_COLUMNS}
    return {
        param: column
        for param, column in (_SETUP_COLUMNS | swept_columns | _WORKLOAD_COLUMNS).items()
        if any(param in result.params for result in results)
    }


def _quality_columns(results: Sequence[Result]) -> list[str]:
    """Return the columns that say what lossy setups do to the answers, and what a tune decided."""
    columns = []
    lossy = [result for result in results if result.lossy]
    if any(result.agreement_rows for result in lossy):
        columns.append("metrics.agreement")
    elif lossy:
        columns.append("tags.notes")
    if any(result.neighbour_overlap is not None for result in lossy):
        columns.append("metrics.neighbour_overlap")
    if any(result.kl_divergence is not None for result in lossy):
        columns.append("metrics.kl_divergence")
    if any(STAGE_TAG in result.facts for result in results):
        columns.append(f"tags.{OUTCOME_TAG}")
    return columns


def _those_that_fit(columns: Sequence[str], results: Sequence[Result]) -> set[str]:
    """Take the columns in their order, and skip each one for which no room is left."""
    fitting = set()
    room_px = _ROOM_PX
    for column in columns:
        width_px = _width_px(column, results)
        if width_px <= room_px:
            fitting.add(column)
            room_px -= width_px
    return fitting


def _width_px(column: str, results: Sequence[Result]) -> int:
    """Return the width that shows the column's heading and its longest text."""
    name = column.partition(".")[2]
    heading_px = _HEADING_LETTER_PX * len(name) + _HEADING_MARGIN_PX
    text_px = _TEXT_LETTER_PX * _letters_in(name, results) + _TEXT_MARGIN_PX
    return min(max(heading_px, text_px), _WIDEST_PX)


def _letters_in(name: str, results: Sequence[Result]) -> int:
    """Return how many letters a column has to show. Figures count 0: their heading is wider."""
    if name in _FIXED_LETTERS:
        return _FIXED_LETTERS[name]
    if not results:
        return _USUAL_LETTERS.get(name, 0)
    rows = ({**result.params, "setup": result.setup, "status": result.status} for result in results)
    return max(len(row.get(name, "")) for row in rows)


def _table(columns: Sequence[str], results: Sequence[Result]) -> dict[str, Any]:
    """Return the part of a view's state that shows these columns."""
    widths_px = {_quoted(column): _width_px(column, results) for column in columns}
    run_name = _quoted("attributes.Run Name")
    # MLflow cannot hide the next two. The first has a green tick for every answer, `oom` too, which
    # its least width cuts off. The second would be taken for a latency, so it comes last.
    created = "runDateAndNestInfo"
    duration = "duration"
    return {
        "selectedColumns": list(widths_px),
        "columnOrder": [run_name, created, *widths_px, duration],
        "columnWidths": {run_name: _RUN_NAME_PX, created: _CREATED_PX, **widths_px},
    }


def _quoted(column: str) -> str:
    """Return a column's id as MLflow spells it, with backticks around its name."""
    group, _, name = column.partition(".")
    return f"{group}.`{name}`"
