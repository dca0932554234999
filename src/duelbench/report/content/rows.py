"""One flat row per cell: what CSV, JSON and ``load_results`` hold."""

from collections.abc import Sequence

from duelbench.core.keys import SETUP_KEYS, WORKLOAD_KEYS
from duelbench.core.records import record_of
from duelbench.core.results import Result
from duelbench.report.content.sections import in_order

Row = dict[str, str | int | float | bool | None]

#: Always present, in this order. Whatever else the runs hold follows alphabetically.
COLUMNS = (
    "model", "task", "batch", "seq_len", "setup", "status", "latency_mean_ms", "latency_std_ms",
    "latency_median_ms", "samples", "tokens_per_s", "speedup", "speedup_low", "speedup_high",
    "verdict", "baseline", "standing", "paired", "contended", "output_error", "oom",
    "peak_memory_mb", "peak_device_memory_mb", "load_s", "prepare_s", "framework", "accelerator",
    "mode", "device", "device.index", "dtype", "threads", "autograd", "python", "replica",
    "weights", "seed", "new_tokens", "reason", "warnings", "sweep", "cell_id",
)  # fmt: skip
_TYPES = {key.param: key.type for key in (*WORKLOAD_KEYS, *SETUP_KEYS)}
_WHOLE = {"samples", "oom", "position", "parameters"}
_WHOLE |= {name for name, kind in _TYPES.items() if name and kind in (int, int | None)}
_FLAGS = {"paired", "contended", "lossy", *(name for name, kind in _TYPES.items() if kind is bool)}
#: Known to MLflow but not to the folder, or the same in every row.
_LEFT_OUT = frozenset({"run_id", "result_id", "command"})


def rows_of(results: Sequence[Result]) -> list[Row]:
    logged = map(record_of, in_order(results))
    found: list[Row] = [{**one.tags, **one.params, **one.metrics} for one in logged]
    columns = [*COLUMNS, *sorted(set().union(*found) - set(COLUMNS) - _LEFT_OUT)]
    return [{name: _typed(name, values.get(name)) for name in columns} for values in found]


def _typed(name: str, value: str | float | None) -> str | int | float | bool | None:
    if value is not None and name in _FLAGS:
        return value == "true"
    if name in _WHOLE and (isinstance(value, float) or str(value).isdecimal()):
        return int(value or 0)
    return value
