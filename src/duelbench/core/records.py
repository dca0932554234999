"""The one mapping between a result and MLflow's names, which ``result.json`` uses too."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from duelbench.catalog.frameworks import BUILT_IN
from duelbench.core.declare import as_text
from duelbench.core.keys import SETUP_KEYS, SWEEP_KEYS, WORKLOAD_KEYS
from duelbench.core.results import Estimate, Result, Timing

#: By a field's type: how it is written as a tag, and read again.
_AS_TAG: dict[Any, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    str: (str, str),
    int: (str, int),
    bool | None: (as_text, "true".__eq__),
    tuple[str, ...]: ("\n".join, lambda text: tuple(text.splitlines())),
    list[float] | None: (json.dumps, json.loads),
    Estimate | None: (json.dumps, lambda text: Estimate(*json.loads(text))),
}
_TAGS = {f.name: _AS_TAG[f.type] for f in fields(Result) if f.type in _AS_TAG}
del _TAGS["speedup"]
_METRICS = [f.name for f in fields(Result) if f.type == float | None]
_TIMING = [f.name for f in fields(Timing)]
_SPEEDUP = ("speedup", "speedup_low", "speedup_high")
#: Numeric copies, because MLflow sorts params and tags as text.
_COPIES = ("oom", "batch", "seq_len", "position")


#: Tags that are no field: of workers, of the machine, and of the upload.
_OTHER_TAGS = (
    "attention", "compile_cache", "compiled_graphs", "compute_dtype", "graph_breaks", "host",
    "chart_line", "rerun_order",
    "kind", "model_class", "model_commit", "model_digest", "model_type", "onednn", "os",
    "exported_for", "parameters", "quantization", "sweep_folder", "threads_basis",
    "prepare_calls", "result_id", "variables", "best_in_budget", "head", "shapes",
    "engine_precision", "int8_share", "int8_products", "int8_weight_bits", "fused_operators",
    "onnx_exporter", "graph_cache", "graph_id", "graph_digest", "streams", "settings_digest",
    "tokenizer_digest",
)  # fmt: skip
#: Free for the user's tags in a sweep without a module, as they have always been.
_OF_MODULES = (
    "module", "inputs", "module_dir", "git_ref", "git_commit", "git_dirty", "module_file",
    "module_origin", "module_digest", "weights_digest", "input_shapes", "twin_outputs",
    "twin_output_error", "failed_in",
)  # fmt: skip
#: Likewise free, in a sweep without that mode.
_OF_MODES = {"xla_clusters": "xla_auto"}


def is_own_name(name: str, has_module: bool = False, modes: Collection[str] = ()) -> bool:
    """Params and metrics count too, since a report has one column for each name."""
    if name.lower() in _OF_MODULES:
        return has_module
    if name.lower() in _OF_MODES:
        return _OF_MODES[name.lower()] in modes
    params = (key.param for key in (*WORKLOAD_KEYS, *SETUP_KEYS, *SWEEP_KEYS))
    options = (option for backend in BUILT_IN.values() for option in backend.options)
    own = {*_TAGS, *_METRICS, *_TIMING, *_SPEEDUP, *_COPIES, *_OTHER_TAGS, *params, *options}
    families = ("mlflow.", "version.", "hardware.", "env.", "options.")
    return name.lower() in own or name.lower().startswith(families)


@dataclass(frozen=True)
class Record:
    params: Mapping[str, str]
    metrics: Mapping[str, float]
    tags: Mapping[str, str]


def record_of(result: Result) -> Record:
    """What was not measured is absent."""
    copies = result.status == "oom", result.batch, result.seq_len or None, result.position
    metrics: dict[str, Any] = {
        **dict(zip(_COPIES, copies, strict=True)),
        **{name: getattr(result, name) for name in _METRICS},
        **(vars(result.timing) if result.timing else {}),
        **dict(zip(_SPEEDUP, result.speedup or (), strict=False)),
        **result.other_metrics,
    }
    tags = {
        name: write(value)
        for name, (write, _) in _TAGS.items()
        if (value := getattr(result, name)) or value is False
    }
    measured = {name: float(value) for name, value in metrics.items() if value is not None}
    return Record(result.params, measured, {**result.facts, **tags})


def result_of(record: Record) -> Result:
    """Tags and metrics that are no field are kept, as ``facts`` and ``other_metrics``."""
    tags, metrics = dict(record.tags), {k: v for k, v in record.metrics.items() if k not in _COPIES}
    found = {name: read(tags.pop(name)) for name, (_, read) in _TAGS.items() if name in tags}
    found |= {name: metrics.pop(name) for name in _METRICS if name in metrics}
    if record.tags["status"] == "ok":
        found["timing"] = Timing(**{name: metrics.pop(name) for name in _TIMING if name in metrics})
    if speedup := [metrics.pop(name) for name in _SPEEDUP if name in metrics]:
        found["speedup"] = Estimate(*speedup)
    return Result(params=record.params, facts=tags, other_metrics=metrics, **found)
