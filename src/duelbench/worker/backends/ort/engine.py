"""An ONNX Runtime session, and its own account of what it runs."""

import json
import re
from pathlib import Path
from typing import Any

import onnxruntime as ort

from duelbench.portable.processor import safe_weight_bits
from duelbench.protocol import nvidia
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.backends.ort.calls import feed_of
from duelbench.worker.batched import Batch
from duelbench.worker.graphs import precision
from duelbench.worker.graphs.chain import MOST_INLINE_BYTES, ONNX, Conversion, Export
from duelbench.worker.graphs.engine import Engine

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_OUT_OF_MEMORY = ("Failed to allocate memory", "bad_alloc", "out of memory", "_ALLOC_FAILED")
_NO_KERNEL = ("NOT_IMPLEMENTED", "INVALID_GRAPH")
LEVELS = {
    "disable": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_PRODUCTS = re.compile("MatMul|Gemm|Conv|Attention")
#: By name, since some take floats and quantise them themselves.
_IN_INT8 = re.compile("Integer|^DynamicQuantize|^Q(Linear|Gemm|Attention)")
_UNFUSED_ATTENTION = "options.fusions matched no attention of {}, which has most to gain"
_MAPPED = "ONNX Runtime maps weights this large, so its peak memory counts only those that it read"


class OrtEngine(Engine):
    engine, error_signs = "ONNX Runtime", ("[ONNXRuntimeError]",)
    session: Any = None

    def __init__(self, job: Job) -> None:
        ort.disable_telemetry_events()
        self.provider = _CUDA if job.device == "cuda" else _CPU
        if self.provider not in ort.get_available_providers():
            raise Unavailable(
                "this ONNX Runtime has no CUDA; replace onnxruntime with onnxruntime-gpu, "
                "or use device=cpu"
            )
        self._fuses = job.options.get("fusions") == "true"
        self._cuda = getattr(ort, "cuda_version", None)
        self._first_row: Batch | None = None  # which the graph is known to take
        super().__init__(job)

    def wanted_export(self) -> Export:
        """Fusions, a subclass's too, find attention only in what the older exporter writes."""
        is_traced = self._fuses or self.is_outside
        return Export("float32" if self.job.precision.is_lossy else self.job.dtype, is_traced)

    def conversion(self) -> Conversion | None:
        int8 = self.job.dtype if self.job.precision.is_lossy else None
        if not (int8 or self._fuses):
            return None
        settings = {
            "fuses_as": self._fuses and [self.subject, self.kind],
            "int8": int8,
            "weight_bits": int8 and safe_weight_bits(),
        }
        kind = "_".join(filter(None, ["ort", "fused" * self._fuses, int8]))
        return Conversion(kind, f"{__package__}.convert.main", ("onnxruntime", "onnx"), settings)

    def _open(self, folder: Path) -> None:
        self.session, options = None, ort.SessionOptions()
        options.intra_op_num_threads = self.job.threads
        options.graph_optimization_level = LEVELS[self.job.options.get("graph_optimization", "all")]
        options.enable_profiling = True  # until ``profile`` has seen one call
        options.profile_file_prefix = str(self.folder / "profile")
        allows_tf32 = self.job.options.get("tf32") == "true"
        on_cuda = {"device_id": self.job.device_index, "use_tf32": int(allows_tf32)}
        if self.provider == _CUDA:
            ort.preload_dlls()  # finds the CUDA libraries that pip installed
        providers = [(_CUDA, on_cuda)] if self.provider == _CUDA else [_CPU]
        # With fixed shapes, this puts a reshape between each product and its int8 inputs.
        skipped = (
            ["MatMulAddFusion"] if self.job.module and self.job.precision.needs_calibration else []
        )
        self.session = ort.InferenceSession(
            folder / ONNX, options, providers, enable_fallback=0, disabled_optimizers=skipped
        )
        if self.session.get_providers()[0] != self.provider:  # it went on without the card
            raise Unavailable(
                nvidia.old_driver("ONNX Runtime", self._cuda)
                or f"ONNX Runtime could not start CUDA on device {self.job.device_index}; "
                "the worker's log names what is missing"
            )

    def profile(self, batch: Batch) -> dict[str, str]:
        """Where it lacks a kernel, it casts to float32 or moves to the CPU without a word."""
        self._first_row = feed_of(self.session, batch)
        self.session.run(None, self._first_row)
        events = json.loads(Path(self.session.end_profiling()).read_text())
        nodes = (event["args"] for event in events if event.get("cat") == "Node")
        kernels = [kernel for kernel in nodes if _PRODUCTS.search(kernel.get("op_name", ""))]
        if strays := {kernel["provider"] for kernel in kernels} - {self.provider}:
            raise Unsupported(
                f"ONNX Runtime would run matrix products of this model with {min(strays)}, "
                f"not on {self.job.device}"
            )
        products = list(map(_product_of, kernels))
        if precision.lacks(products, self.job) and not self.job.is_lossy:
            raise Unsupported(
                f"ONNX Runtime has no {self.job.dtype} matrix product on this {self.job.device}, "
                f"and would compute in {', '.join(precision.dtypes_of(products)) or 'float32'}"
            )
        if self._fuses and not any("Attention" in product.kernel for product in products):
            self.notes.append(_UNFUSED_ATTENTION.format(self.subject))
        if (self.model_bytes() or 0) > MOST_INLINE_BYTES:
            self.notes.append(_MAPPED)
        level = self.session.get_session_options().graph_optimization_level
        facts = precision.facts_of(products, self.job)
        facts["graph_optimization"] = next(name for name in LEVELS if LEVELS[name] == level)
        if self.provider == _CUDA:
            allows_tf32 = self.session.get_provider_options()[_CUDA].get("use_tf32") == "1"
            facts |= nvidia.facts(self.job.device_index, None, allows_tf32, self._cuda)
        return facts

    def facts(self) -> dict[str, str]:
        facts = {"fusions": "false"} | super().facts()
        if self.provider == _CUDA:
            facts |= nvidia.facts(self.job.device_index, cuda=self._cuda)
        return facts | {"version.onnxruntime": ort.__version__}

    def release(self) -> None:
        """Its arena gives memory back only at the end of a call that asks for it."""
        if self._first_row is None or self.is_per_shape:
            return
        options = ort.RunOptions()
        arena = f"gpu:{self.job.device_index}" if self.provider == _CUDA else "cpu:0"
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arena)
        self.session.run(None, self._first_row, options)

    def explain(self, error: Exception) -> Exception:
        text = str(error)
        if any(sign in text for sign in _OUT_OF_MEMORY):
            return MemoryError(text)
        if self.job.dtype.endswith("16") and any(sign in text for sign in _NO_KERNEL):
            cause = text.rpartition(" : ")[2]
            return Unsupported(f"ONNX Runtime lacks {self.job.dtype} kernels here: {cause}")
        return error


def _product_of(kernel: dict[str, Any]) -> precision.Product:
    name, given = kernel["op_name"], kernel["input_type_shape"]
    dtype = "int8" if _IN_INT8.search(name) else next(iter(given[0]))
    # Weights that were packed for the kernel are no longer among its inputs.
    layers = int("MatMul" not in name or len(given) < 2 or int(kernel["parameter_size"]) > 0)
    if "Attention" in name:  # these two also make the queries, the keys and the values
        layers = 3 if name in ("Attention", "QAttention") else 0
    return precision.Product(name, "float32" if dtype == "float" else dtype, layers)
