"""What a candidate is called: in a user's words, and by the keys that choose it in a sweep."""

import shlex

from duelbench.catalog.decoders import BLOCK_SIZE, KEEP_INT8, KEPT_PERCENTAGES, block_size_in
from duelbench.catalog.precisions import INT4_BLOCKS, INT8_BLOCKS, INT8_STATIC
from duelbench.catalog.tasks import Task
from duelbench.core.abilities import declaration_of, is_exact
from duelbench.core.cells import Cell
from duelbench.core.decision import BASELINE, Candidate
from duelbench.core.keys import Setup
from duelbench.measure.workers.environment import threads_of

_DTYPES_IN_WORDS = {
    INT8_STATIC.name: "static int8",
    INT8_BLOCKS.name: "int8 in blocks",
    INT4_BLOCKS.name: "int4 in blocks",
}
_MODES_IN_WORDS = {"torchscript": "TorchScript", "compile": "compiled"}
#: Any other option is said as its key.
_OPTIONS_IN_WORDS = {
    "fusions=true": "",
    "freezing=true": "frozen",
    "tf32=true": "TF32",
    "performance_hint=throughput": "in several streams",
    "compile_mode=reduce-overhead": "with CUDA graphs",
    **{f"{KEEP_INT8}={kept}": f"{kept}% kept in int8" for kept in KEPT_PERCENTAGES},
}


def unmeasured(cell: Cell, baseline: Setup) -> Candidate:
    """Return the cell as a candidate that has a name, and no figures yet."""
    setup, workload = cell.setup, cell.workload
    return Candidate(
        setup=setup.label,
        in_words=in_words(setup, baseline, workload.task_kind),
        keys=keys_of(cell),
        threads=threads_of(setup),
        instances=setup.instances,
        has_fewer_threads=threads_of(setup) < threads_of(baseline),
        batch=workload.batch,
        padding=None if workload.padding == "longest" else workload.padding,
        lossless=is_exact(setup),
    )


def in_words(setup: Setup, baseline: Setup, task: Task) -> str:
    """Return a name such as "ONNX Runtime, int8, smoothed", which leaves the threads out."""
    declared = declaration_of(setup).for_task(task)
    parts = [_MODES_IN_WORDS.get(setup.mode, "")]
    if declared.is_exported or not setup.precision.is_full:
        parts.append(_DTYPES_IN_WORDS.get(setup.dtype, setup.dtype))
    block_option = declared.options.get(BLOCK_SIZE)
    if block_option and setup.dtype in block_option.dtypes:
        parts[-1] += f" of {block_size_in(setup.options)}"
    parts.append(setup.recipe.in_words)
    for name, value in setup.options.items():
        if name not in ("recipe", BLOCK_SIZE):
            parts.append(_OPTIONS_IN_WORDS.get(f"{name}={value}", f"{name}={value}"))
    if "fusions" in declared.options and "fusions" not in setup.options:
        parts.append("not fused")
    parts += [f"{name}={value}" for name, value in setup.env.items() if name not in baseline.env]
    if (setup.device, setup.device_index) != (baseline.device, baseline.device_index):
        parts.append(
            f"on {setup.device}" + (f" {setup.device_index}" if setup.device_index else "")
        )
    return ", ".join([declared.title, *filter(None, parts)]) if any(parts) else BASELINE


def keys_of(cell: Cell) -> str:
    """Return the overrides that choose the cell, for a shell. Defaults are left out."""
    setup, workload = cell.setup, cell.workload
    values_and_defaults: dict[str, tuple[object, object]] = {
        "framework": (setup.framework, None),
        "accelerator": (setup.accelerator, "none"),
        "device": (setup.device, "cpu"),
        "device.index": (setup.device_index, 0),
        "dtype": (setup.dtype, "float32"),
        **{f"options.{name}": (value, None) for name, value in setup.options.items()},
        **{f"env.{name}": (value, None) for name, value in setup.env.items()},
        "threads": (setup.threads, None),
        "instances": (setup.instances, 1),
        "batch": (workload.batch, 1),
        "padding": (workload.padding, "longest"),
    }
    return shlex.join(
        f"{name}={value}"
        for name, (value, default) in values_and_defaults.items()
        if value != default
    )
