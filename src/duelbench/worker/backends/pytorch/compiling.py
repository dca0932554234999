"""Tracing and compiling, with the proof that they happened."""

import os
from typing import Any

import torch

from duelbench.worker.backends.pytorch import quirks
from duelbench.worker.job import Job


def traced(module: Any, example: Any) -> Any:
    with quirks.traceable_masks():
        found = torch.jit.trace(module, example, strict=False, check_trace=False)
    if not isinstance(found, torch.jit.ScriptModule):
        raise RuntimeError("TorchScript is switched off; unset PYTORCH_JIT")
    return found


def counters() -> Any:
    from torch._dynamo.utils import counters

    return counters


def begin() -> None:
    """Count from zero, and let ``torch.compile`` fail rather than run eagerly."""
    counters().clear()
    torch._dynamo.config.suppress_errors = False
    torch._dynamo.config.fail_on_recompile_limit_hit = True


def count(job: Job) -> int:
    return int(counters()["stats"]["unique_graphs"]) if job.mode == "compile" else 0


def facts(job: Job) -> dict[str, str]:
    if job.mode != "compile":
        return {"compile_cache": "none"}
    if not count(job):
        switches = [name for name in os.environ if name.startswith("TORCH")]
        raise RuntimeError(f"torch.compile compiled nothing; variables set: {switches}")
    hits, misses = (counters()["inductor"][f"fxgraph_cache_{word}"] for word in ("hit", "miss"))
    return {
        "compile_cache": "cold" if not hits else "partly warm" if misses else "warm",
        "compiled_graphs": str(count(job)),
        "graph_breaks": str(sum(counters()["graph_break"].values())),
    }
