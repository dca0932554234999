"""PyTorch's profiler, with the kernels that Inductor has generated made visible to it."""

import contextlib
import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from duelbench.core.profiles import ELEMENTWISE, MATMUL, UNATTRIBUTED
from duelbench.worker.backend import Call, Profiler
from duelbench.worker.profiling.events import Kernel
from duelbench.worker.profiling.kinds import kind_of

#: Operators that only run others, and whose names do not say which kind those are.
_CALLERS = (
    "aten::matmul", "aten::einsum", "aten::tensordot", "aten::_transformer_encoder_layer_fwd",
    "aten::_native_multi_head_attention", "autograd::", "torch::", "profiler::",
)  # fmt: skip
#: The event around a graph that Inductor has compiled.
_COMPILED_GRAPH = "## Call CompiledFxGraph"
#: In the code that Inductor writes: a kernel's name, and its C++.
_GENERATED_KERNEL = re.compile(
    r"^(cpp_\w+) = async_compile\..*?'''(.*?)'''", re.MULTILINE | re.DOTALL
)
_NUMBER = re.compile(r"_\d+$")
_NS_IN_A_MS = 1e6


@dataclass
class _Node:
    """An event, with those that it has run."""

    name: str
    start_ms: float
    end_ms: float
    children: list["_Node"] = field(default_factory=list)


class TorchProfiler(Profiler):
    def __init__(self, scratch: str) -> None:
        self._trace_file = Path(scratch, "torch-trace.json")
        self._generated = _generated_kernels()
        self._kinds_of_generated = {name: kind for _, name, kind in self._generated}
        self._recordings: list[list[Kernel]] = []
        self._last: Any = None

    def record(self, calls: Call) -> None:
        self._last = torch.autograd.profiler.profile(use_kineto=True)
        with self._showing_generated_kernels(), self._last:
            calls()
        roots = _tree_of(self._last.kineto_results)
        self._recordings.append([one for root in roots for one in self._kernels_in(root)])

    def finish(self) -> tuple[list[list[Kernel]], bytes]:
        self._last.export_chrome_trace(str(self._trace_file))
        return self._recordings, self._trace_file.read_bytes()

    @contextlib.contextmanager
    def _showing_generated_kernels(self) -> Iterator[None]:
        """Give each of Inductor's kernels an event. Its own switch for that changes their code."""
        originals = [(module, name, getattr(module, name)) for module, name, _ in self._generated]
        for module, name, kernel in originals:
            setattr(module, name, functools.partial(_run_as_an_event, name, kernel))
        try:
            yield
        finally:
            for module, name, kernel in originals:
                setattr(module, name, kernel)

    def _kernels_in(self, node: _Node) -> Iterator[Kernel]:
        """Yield the outermost operators of a known kind, so that a linear layer counts once."""
        if node.name in self._kinds_of_generated:
            kind = self._kinds_of_generated[node.name]
            yield Kernel(_NUMBER.sub("", node.name), kind, node.start_ms, node.end_ms)
            return
        is_operator = "::" in node.name and not node.name.startswith(_CALLERS)
        if is_operator and (kind := _kind_of_operator(node.name)) != UNATTRIBUTED:
            yield Kernel(node.name, kind, node.start_ms, node.end_ms)
            return
        for child in node.children:
            yield from self._kernels_in(child)
        hides_kernels = node.name.startswith(_COMPILED_GRAPH) and not self._generated
        if is_operator or hides_kernels:
            name = _COMPILED_GRAPH.lstrip("# ") if hides_kernels else node.name
            yield from (Kernel(name, UNATTRIBUTED, *gap) for gap in _gaps_in(node))


def _run_as_an_event(name: str, kernel: Callable[..., Any], *arguments: Any) -> Any:
    with torch._C._profiler._RecordFunctionFast(name):
        return kernel(*arguments)


def _generated_kernels() -> list[tuple[Any, str, str]]:
    """Return the module, the name and the kind of each kernel that Inductor has loaded."""
    code_cache = sys.modules.get("torch._inductor.codecache")
    modules = dict.fromkeys(code_cache.PyCodeCache.modules) if code_cache else {}
    return [
        (module, name, MATMUL if "micro_gemm" in code else ELEMENTWISE)
        for module in modules
        for name, code in _GENERATED_KERNEL.findall(Path(module.__file__).read_text())
    ]


@functools.cache
def _kind_of_operator(name: str) -> str:
    """Return the kind of ``aten::add`` and the like. PyTorch's tags tell unlisted ones."""
    if name == "aten::select":  # which takes a slice, where other engines' select is a ``where``
        return kind_of("slice")
    kind = kind_of(name)
    namespace, _, short_name = name.partition("::")
    if kind != UNATTRIBUTED or namespace != "aten" or not hasattr(torch.ops.aten, short_name):
        return kind
    operator = getattr(torch.ops.aten, short_name)
    tags = {tag.name for form in operator.overloads() for tag in getattr(operator, form).tags}
    return ELEMENTWISE if tags & {"pointwise", "reduction"} else UNATTRIBUTED


def _tree_of(results: Any) -> list[_Node]:
    """Return the events that lie within no other of their thread."""
    origin_ns = results.trace_start_ns()
    by_thread: dict[int, list[_Node]] = {}
    for event in results.events():
        start_ms = (event.start_ns() - origin_ns) / _NS_IN_A_MS
        node = _Node(event.name(), start_ms, start_ms + event.duration_ns() / _NS_IN_A_MS)
        by_thread.setdefault(event.start_thread_id(), []).append(node)
    roots: list[_Node] = []
    for nodes in by_thread.values():
        around: list[_Node] = []
        for node in sorted(nodes, key=lambda node: (node.start_ms, -node.end_ms)):
            while around and around[-1].end_ms <= node.start_ms:
                around.pop()
            (around[-1].children if around else roots).append(node)
            around.append(node)
    return roots


def _gaps_in(node: _Node) -> list[tuple[float, float]]:
    """Return the spans of an event during which none of its children ran."""
    inner_ms = [time_ms for child in node.children for time_ms in (child.start_ms, child.end_ms)]
    spans = list(itertools.pairwise([node.start_ms, *inner_ms, node.end_ms]))
    return [(start_ms, end_ms) for start_ms, end_ms in spans[::2] if start_ms < end_ms]
