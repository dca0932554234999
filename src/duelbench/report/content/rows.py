"""One flat row per cell: what CSV, JSON and ``load_results`` hold."""

from collections.abc import Sequence

from duelbench.core.keys import SETUP_KEYS, WORKLOAD_KEYS
from duelbench.core.records import record_of
from duelbench.core.results import Result
from duelbench.report.content.sections import in_order

Value = str | int | float | bool | None
Row = dict[str, Value]

#: Always present, in this order. Whatever else the runs hold follows alphabetically.
COLUMNS = (
    "model", "task", "batch", "seq_len", "setup", "status", "latency_mean_ms", "latency_std_ms",
    "latency_median_ms", "samples", "tokens_per_s", "speedup", "speedup_low", "speedup_high",
    "verdict", "baseline", "standing", "paired", "contended", "output_error", "oom",
    "peak_memory_mb", "peak_device_memory_mb", "load_s", "prepare_s", "framework", "accelerator",
    "mode", "device", "device.index", "dtype", "threads", "autograd", "python", "replica",
    "weights", "seed", "new_tokens", "reason", "warnings", "sweep", "cell_id",
)  # fmt: skip
#: Known to MLflow but not to the folder, the same in every row, or a whole document.
_LEFT_OUT = frozenset({"run_id", "result_id", "command", "profiled"})

# MLflow keeps params and tags as text, and metrics as floats. These get their own types back.
_KEYS = (*WORKLOAD_KEYS, *SETUP_KEYS)
_INTEGER_PARAMS = {key.param for key in _KEYS if key.param and key.type in (int, int | None)}
_BOOLEAN_PARAMS = {key.param for key in _KEYS if key.type is bool}
_INTEGERS = {"samples", "oom", "position", "parameters", *_INTEGER_PARAMS}
_BOOLEANS = {"paired", "contended", "lossy", *_BOOLEAN_PARAMS}


def rows_of(results: Sequence[Result]) -> list[Row]:
    """Return a row for each result, all with the same columns. What a cell lacks is None."""
    records = [record_of(result) for result in in_order(results)]
    logged: list[dict[str, str | float]] = [
        {**record.tags, **record.params, **record.metrics} for record in records
    ]
    names = {name for values in logged for name in values}
    columns = [*COLUMNS, *sorted(names - set(COLUMNS) - _LEFT_OUT)]
    return [{name: _typed(name, values.get(name)) for name in columns} for values in logged]


def _typed(column: str, value: str | float | None) -> Value:
    if value is None:
        return None
    if column in _BOOLEANS:
        return value == "true"
    if column in _INTEGERS and (isinstance(value, float) or str(value).isdecimal()):
        return int(value)
    return value
