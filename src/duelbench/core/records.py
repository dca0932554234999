"""The one mapping between a result and MLflow's names, which ``result.json`` uses too."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from duelbench.catalog.frameworks import BUILT_IN
from duelbench.catalog.precisions import PRECISIONS
from duelbench.core import profiles
from duelbench.core.declare import as_text
from duelbench.core.keys import SETUP_KEYS, SWEEP_KEYS, WORKLOAD_KEYS
from duelbench.core.results import Estimate, Result, Timing


class _TagForm(NamedTuple):
    """How a value is written as a tag, and read again."""

    write: Callable[[Any], str]
    read: Callable[[str], Any]


#: A field of ``Result`` that has one of these types is a tag.
_FORMS_BY_TYPE: dict[Any, _TagForm] = {
    str: _TagForm(str, str),
    int: _TagForm(str, int),
    bool | None: _TagForm(as_text, lambda text: text == "true"),
    tuple[str, ...]: _TagForm("\n".join, lambda text: tuple(text.splitlines())),
    list[float] | None: _TagForm(json.dumps, json.loads),
    Estimate | None: _TagForm(json.dumps, lambda text: Estimate(*json.loads(text))),
    profiles.Profile | None: _TagForm(lambda profile: profile.text, profiles.Profile.from_text),
}
_TAG_FIELDS = {
    field.name: _FORMS_BY_TYPE[field.type]
    for field in fields(Result)
    if field.type in _FORMS_BY_TYPE and field.name != "speedup"
}
_METRIC_FIELDS = [field.name for field in fields(Result) if field.type == float | None]
_TIMING_FIELDS = [field.name for field in fields(Timing)]
#: The speed-up is the one estimate that is logged as metrics, so that MLflow can sort by it.
_SPEEDUP_METRICS = ("speedup", "speedup_low", "speedup_high")
#: Metrics that only copy a param or a tag, because MLflow sorts those as text.
_COPY_METRICS = ("oom", "batch", "seq_len", "position", *profiles.METRIC_NAMES)

#: The tags that neither a field, a key nor the catalog declares.
_UNDECLARED_TAGS = (
    # The machine
    "host", "os", "threads_basis", "variables",
    # The model
    "head", "model_class", "model_commit", "model_digest", "model_type", "parameters",
    "quantization", "settings_digest", "tokenizer_digest",
    # The user's own module
    "failed_in", "git_commit", "git_dirty", "input_shapes", "module_digest", "module_file",
    "module_origin", "weights_digest",
    # How a backend ran it
    "compile_cache", "compiled_graphs", "compute_dtype", "engine_precision", "graph_breaks",
    "int8_products", "int8_weight_bits", "onednn", "prepare_calls", "shapes", "streams",
    "xla_clusters",
    # A decoder in ONNX Runtime
    "cache_bits", "embedding_bits", "head_bits", "int4_products", "int8_layers", "rotated",
    "weight_bits",
    # An exported graph
    "exported_for", "fused_operators", "graph_cache", "graph_digest", "graph_id", "onnx_exporter",
    # The upload and the reports
    "best_in_budget", "chart_line", "kind", "rerun_order", "result_id", "sweep_folder",
)  # fmt: skip
_OWN_NAMES = {
    *_TAG_FIELDS,
    *_METRIC_FIELDS,
    *_TIMING_FIELDS,
    *_SPEEDUP_METRICS,
    *_COPY_METRICS,
    *_UNDECLARED_TAGS,
    *(key.param for key in (*WORKLOAD_KEYS, *SETUP_KEYS, *SWEEP_KEYS)),
    *(option for backend in BUILT_IN.values() for option in backend.options),
    *(
        precision.quantization.share_tag
        for precision in PRECISIONS.values()
        if precision.quantization
    ),
}
_OWN_PREFIXES = ("mlflow.", "version.", "hardware.", "env.", "options.")


def is_own_name(name: str) -> bool:
    """Return whether duelbench may log that name in any sweep, so that no user's tag can have it.

    Params and metrics count too, since a report has one column for each name.
    """
    return name.lower() in _OWN_NAMES or name.lower().startswith(_OWN_PREFIXES)


@dataclass(frozen=True)
class Record:
    """A result as an MLflow run holds it."""

    params: Mapping[str, str]
    metrics: Mapping[str, float]
    tags: Mapping[str, str]


def record_of(result: Result) -> Record:
    """Return the result's params, metrics and tags. What was not measured is absent."""
    return Record(result.params, _metrics_of(result), _tags_of(result))


def _metrics_of(result: Result) -> dict[str, float]:
    metrics: dict[str, Any] = {
        "oom": result.status == "oom",
        "batch": result.batch,
        "seq_len": result.seq_len or None,
        "position": result.position,
    }
    metrics |= {name: getattr(result, name) for name in _METRIC_FIELDS}
    if result.timing:
        metrics |= vars(result.timing)
    if result.speedup:
        metrics |= zip(_SPEEDUP_METRICS, result.speedup, strict=True)
    if result.profiled:
        metrics |= result.profiled.metrics
    metrics |= result.other_metrics
    return {name: float(value) for name, value in metrics.items() if value is not None}


def _tags_of(result: Result) -> dict[str, str]:
    tags = dict(result.facts)
    for name, form in _TAG_FIELDS.items():
        value = getattr(result, name)
        if value or value is False:
            tags[name] = form.write(value)
    return tags


def result_of(record: Record) -> Result:
    """Return the result that a record holds.

    Tags and metrics that are no field are kept, as ``facts`` and ``other_metrics``.
    """
    tags, metrics = dict(record.tags), dict(record.metrics)
    _take(metrics, _COPY_METRICS)
    values = _take(metrics, _METRIC_FIELDS)
    for name, text in _take(tags, _TAG_FIELDS).items():
        values[name] = _TAG_FIELDS[name].read(text)
    if record.tags["status"] == "ok":
        values["timing"] = Timing(**_take(metrics, _TIMING_FIELDS))
    if speedup := _take(metrics, _SPEEDUP_METRICS):
        values["speedup"] = Estimate(*speedup.values())
    return Result(params=record.params, facts=tags, other_metrics=metrics, **values)


def _take(entries: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove the entries with these names, and return them."""
    return {name: entries.pop(name) for name in names if name in entries}
