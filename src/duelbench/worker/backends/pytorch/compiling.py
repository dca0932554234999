"""Tracing and compiling, with the proof that they happened, and with which settings."""

import contextlib
import functools
import importlib
import os
import sys
from dataclasses import dataclass, field
from typing import Any

import torch

from duelbench.core.declare import as_text
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unsupported

#: TorchScript's first call profiles, and its second optimises.
CALLS_OF_A_NEW_TRACE = 2
_MODES_WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")


@dataclass
class _InductorRecord:
    """What Inductor was handed, and did, for the present shape."""

    settings: dict[str, Any] = field(default_factory=dict)
    has_symbolic_sizes: bool = False
    has_frozen: bool = False

    def clear(self) -> None:
        self.settings = {}
        self.has_symbolic_sizes = False
        self.has_frozen = False


_record = _InductorRecord()


def check_options(job: Job) -> None:
    """Refuse the options that PyTorch would skip without a word."""
    needs_gradients = job.task_kind.trains or job.autograd
    if job.options.get("freezing") == "true" and needs_gradients:
        raise Unsupported(
            "options.freezing makes constants of the weights, which have no gradients"
        )
    compile_mode = job.options.get("compile_mode")
    if compile_mode in _MODES_WITH_CUDA_GRAPHS and job.device != "cuda":
        raise Unsupported(
            f"options.compile_mode={compile_mode} uses CUDA graphs; "
            "on the CPU, use max-autotune-no-cudagraphs"
        )


def with_quirk(name: str) -> Any:
    """Return the context of that name in ``quirks``, or an empty one without transformers.

    A user's module may do without transformers, which ``quirks`` would import.
    """
    if "transformers" not in sys.modules:
        return contextlib.nullcontext()
    return getattr(importlib.import_module(f"{__package__}.quirks"), name)()


def can_trace() -> bool:
    """Return False if ``PYTORCH_JIT`` has switched TorchScript off."""
    return bool(torch.jit._state._enabled)


def traced(module: Any, example: Any, job: Job) -> Any:
    """Return TorchScript's trace of the module, frozen if the options ask for that."""
    with with_quirk("traceable_masks"):
        trace = torch.jit.trace(module, example, strict=False, check_trace=False)
    if not isinstance(trace, torch.jit.ScriptModule):
        raise RuntimeError("TorchScript is switched off; unset PYTORCH_JIT")
    if job.options.get("freezing") == "true":
        return torch.jit.freeze(trace)
    return trace


def counters() -> Any:
    """Return the compiler's own counters. This imports the compiler, which takes seconds."""
    from torch._dynamo.utils import counters

    return counters


@functools.cache
def _watch_inductor() -> None:
    """Wrap Inductor's compiling and freezing, so that they write into ``_record``.

    It keeps no record of either call, and skips freezing without a word.
    """
    from torch._inductor import compile_fx, freezing

    compile_graph = compile_fx.compile_fx
    freeze = freezing.freeze

    def watched_compile(graph: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        _record.settings |= kwargs.get("config_patches") or {}
        if any(isinstance(value, torch.SymInt) for value in inputs):
            _record.has_symbolic_sizes = True
        return compile_graph(graph, inputs, *args, **kwargs)

    def watched_freeze(*args: Any, **kwargs: Any) -> Any:
        _record.has_frozen = True
        return freeze(*args, **kwargs)

    compile_fx.compile_fx = watched_compile
    freezing.freeze = watched_freeze


def compiled(function: Any, job: Job, has_lengths: bool = False) -> Any:
    """Return the function under ``torch.compile`` if the mode asks for that, or else as it is.

    The compiler is to fail rather than run eagerly, and its counts start again from zero.
    ``has_lengths`` says that the function will get inputs of several lengths.
    """
    if job.mode != "compile":
        return function
    is_dynamic = job.options.get("dynamic", as_text(has_lengths)) == "true"
    if has_lengths and not is_dynamic:
        raise Unsupported(
            "options.dynamic=false would compile again for each length of these inputs; "
            "leave it out, or for task=predict add padding=max_length"
        )
    counters().clear()
    _record.clear()
    _watch_inductor()
    torch._dynamo.config.suppress_errors = False
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    if "freezing" in job.options:
        torch._inductor.config.freezing = job.options["freezing"] == "true"
    return torch.compile(function, dynamic=is_dynamic, mode=job.options.get("compile_mode"))


def count(job: Job) -> int:
    """Return how many graphs have been compiled for the present shape."""
    return int(counters()["stats"]["unique_graphs"]) if job.mode == "compile" else 0


def facts(job: Job, function: Any = None) -> dict[str, str]:
    """Return tags on how the function was traced or compiled. Raise if nothing was compiled."""
    if isinstance(function, torch.jit.ScriptModule):
        is_frozen = not list(function.parameters())
        return {"compile_cache": "none", "freezing": as_text(is_frozen)}
    if job.mode != "compile":
        return {"compile_cache": "none"}
    if not count(job):
        switches = [name for name in os.environ if name.startswith("TORCH")]
        raise RuntimeError(f"torch.compile compiled nothing; variables set: {switches}")
    return {
        "compile_cache": _state_of_cache(),
        "compile_mode": _mode_that_compiled(),
        "compiled_graphs": str(count(job)),
        "dynamic": as_text(_record.has_symbolic_sizes),
        "freezing": as_text(_record.has_frozen),
        "graph_breaks": str(sum(counters()["graph_break"].values())),
    }


def _state_of_cache() -> str:
    counts = counters()["inductor"]
    if not counts["fxgraph_cache_hit"]:
        return "cold"
    return "partly warm" if counts["fxgraph_cache_miss"] else "warm"


def _mode_that_compiled() -> str:
    """Return the name of the ``compile_mode`` whose settings Inductor was handed."""
    for name, settings in torch._inductor.list_mode_options().items():
        if settings == _record.settings:
            return str(name)
    return "other"
