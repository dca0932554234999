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

_WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")


@dataclass
class _Seen:
    """What Inductor was handed, and did, for the present shape."""

    settings: dict[str, Any] = field(default_factory=dict)
    has_symbols: bool = False
    has_frozen: bool = False


_seen = _Seen()


def check_options(job: Job) -> None:
    if job.options.get("freezing") == "true" and (job.task == "train" or job.autograd):
        raise Unsupported(
            "options.freezing makes constants of the weights, which have no gradients"
        )
    if (mode := job.options.get("compile_mode")) in _WITH_CUDA_GRAPHS and job.device != "cuda":
        raise Unsupported(
            f"options.compile_mode={mode} uses CUDA graphs; "
            "on the CPU, use max-autotune-no-cudagraphs"
        )


def with_quirk(name: str) -> Any:
    """One of ``quirks``, unless the model is a user's that does without transformers."""
    if "transformers" not in sys.modules:
        return contextlib.nullcontext()
    return getattr(importlib.import_module(f"{__package__}.quirks"), name)()


def traced(module: Any, example: Any, job: Job) -> Any:
    with with_quirk("traceable_masks"):
        found = torch.jit.trace(module, example, strict=False, check_trace=False)
    if not isinstance(found, torch.jit.ScriptModule):
        raise RuntimeError("TorchScript is switched off; unset PYTORCH_JIT")
    if job.options.get("freezing") == "true":
        found = torch.jit.freeze(found)
    return found


def counters() -> Any:
    from torch._dynamo.utils import counters

    return counters


@functools.cache
def _watch_inductor() -> None:
    """It keeps no record of either call, and skips freezing without a word."""
    from torch._inductor import compile_fx, freezing

    compile_graph, freeze = compile_fx.compile_fx, freezing.freeze

    def compiling(graph: Any, inputs: Any, *more: Any, **named: Any) -> Any:
        _seen.settings |= named.get("config_patches") or {}
        _seen.has_symbols |= any(isinstance(one, torch.SymInt) for one in inputs)
        return compile_graph(graph, inputs, *more, **named)

    def frozen(*given: Any, **named: Any) -> Any:
        _seen.has_frozen = True
        return freeze(*given, **named)

    compile_fx.compile_fx, freezing.freeze = compiling, frozen


def compiled(function: Any, job: Job, has_lengths: bool = False) -> Any:
    """By ``torch.compile``, which is to fail rather than run eagerly. It counts from zero."""
    if job.mode != "compile":
        return function
    is_dynamic = job.options.get("dynamic", as_text(has_lengths)) == "true"
    if has_lengths and not is_dynamic:
        raise Unsupported(
            "options.dynamic=false would compile again for each length of these inputs; "
            "leave it out, or for task=predict add padding=max_length"
        )
    counters().clear()
    vars(_seen).update(vars(_Seen()))
    _watch_inductor()
    torch._dynamo.config.suppress_errors = False
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    if "freezing" in job.options:
        torch._inductor.config.freezing = job.options["freezing"] == "true"
    return torch.compile(function, dynamic=is_dynamic, mode=job.options.get("compile_mode"))


def count(job: Job) -> int:
    return int(counters()["stats"]["unique_graphs"]) if job.mode == "compile" else 0


def facts(job: Job, function: Any = None) -> dict[str, str]:
    if isinstance(function, torch.jit.ScriptModule):
        return {"compile_cache": "none", "freezing": as_text(not list(function.parameters()))}
    if job.mode != "compile":
        return {"compile_cache": "none"}
    if not count(job):
        switches = [name for name in os.environ if name.startswith("TORCH")]
        raise RuntimeError(f"torch.compile compiled nothing; variables set: {switches}")
    hits, misses = (counters()["inductor"][f"fxgraph_cache_{word}"] for word in ("hit", "miss"))
    modes = torch._inductor.list_mode_options().items()
    return {
        "compile_cache": "cold" if not hits else "partly warm" if misses else "warm",
        "compile_mode": next((name for name, own in modes if own == _seen.settings), "other"),
        "compiled_graphs": str(count(job)),
        "dynamic": as_text(_seen.has_symbols),
        "freezing": as_text(_seen.has_frozen),
        "graph_breaks": str(sum(counters()["graph_break"].values())),
    }
