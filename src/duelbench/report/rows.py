"""One flat row per cell: what CSV, JSON and ``load_results`` hold."""

from collections.abc import Sequence

from duelbench.report.sections import in_order
from duelbench.results import Record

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
_WHOLE = frozenset({
    "batch", "seq_len", "new_tokens", "samples", "oom", "device.index", "threads", "replica",
    "seed", "position", "parameters",
})  # fmt: skip
_FLAGS = frozenset({"paired", "contended", "autograd"})
#: Known to MLflow but not to the folder, or the same in every row.
_LEFT_OUT = frozenset({"run_id", "result_id", "command"})


def rows_of(records: Sequence[Record]) -> list[Row]:
    found = [record.tags | record.params | record.metrics for record in in_order(records)]
    columns = [*COLUMNS, *sorted(set().union(*found) - set(COLUMNS) - _LEFT_OUT)]
    return [{name: _typed(name, values.get(name)) for name in columns} for values in found]


def _typed(name: str, value: str | float | None) -> str | int | float | bool | None:
    if value is not None and name in _FLAGS:
        return value == "true"
    if name in _WHOLE and (isinstance(value, float) or str(value).isdecimal()):
        return int(value or 0)
    return value
