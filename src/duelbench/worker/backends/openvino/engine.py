"""A model compiled by OpenVINO, and its own account of what it runs."""

from pathlib import Path
from typing import Any

import openvino as ov

from duelbench.portable.processor import safe_weight_bits
from duelbench.worker.backend import Unsupported
from duelbench.worker.backends.openvino import convert
from duelbench.worker.batched import Batch
from duelbench.worker.graphs import precision
from duelbench.worker.graphs.chain import Conversion, Export
from duelbench.worker.graphs.engine import Engine

#: Of each input.
Shapes = list[list[int]]

#: Left to itself, it computes in bfloat16 wherever it can. Around int8, too.
_HINTS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16", "int8_static": "f32"}
_DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "u8": "int8", "i8": "int8"}
_WITH_WEIGHTS = ("FullyConnected", "Convolution", "Deconvolution")
_OTHER_PRODUCTS = ("MatMul", "ScaledDotProductAttention")
_OUT_OF_MEMORY = ("Failed to allocate", "bad_alloc", "Cannot allocate")


class OpenVinoEngine(Engine):
    engine, error_signs = "OpenVINO", ("Exception from src/", "failed at src/")
    compiled: Any = None

    def wanted_export(self) -> Export:
        """It lowers the precision itself, as it compiles."""
        return Export("float32")

    def conversion(self) -> Conversion:
        bits = safe_weight_bits() if self.job.precision.needs_calibration else None
        kind = "openvino_int8_static" if bits else "openvino"
        libraries = ("openvino", "nncf") if bits else ("openvino",)
        return Conversion(kind, f"{convert.__name__}.main", libraries, {"weight_bits": bits})

    def _open(self, folder: Path) -> None:
        self._file = folder / convert.MODEL
        self._compile(None)

    def _compile(self, shapes: Shapes | None) -> None:
        job, core, self.compiled = self.job, ov.Core(), None
        core.set_property({"ENABLE_MMAP": False})  # mapped weights count only where they were read
        model, self._shapes = core.read_model(self._file), shapes
        if shapes:
            model.reshape(dict(enumerate(shapes)))
        self._settings = {
            "INFERENCE_PRECISION_HINT": _HINTS[job.dtype],
            "PERFORMANCE_HINT": job.options.get("performance_hint", "latency").upper(),
            "INFERENCE_NUM_THREADS": job.threads,
            "ENABLE_HYPER_THREADING": True,  # which ``threads`` counts
            "ENABLE_CPU_PINNING": False,  # no other framework is pinned
        }
        self.compiled = core.compile_model(model, "CPU", self._settings)
        if (hint := self._hint) != _HINTS[job.dtype]:
            raise Unsupported(
                f"OpenVINO has no {job.dtype} on this processor, and would use {hint}"
            )
        if (threads := self.compiled.get_property("INFERENCE_NUM_THREADS")) != job.threads:
            raise Unsupported(f"OpenVINO would use {threads} threads, not threads={job.threads}")

    @property
    def _hint(self) -> str:
        return str(self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())

    @property
    def _streams(self) -> int:
        is_split = "THROUGHPUT" in str(self.compiled.get_property("PERFORMANCE_HINT"))
        wanted = self.compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        return int(wanted) if is_split and not self.is_per_shape else 1

    def profile(self, batch: Batch) -> dict[str, str]:
        layers = [op.get_rt_info() for op in self.compiled.get_runtime_model().get_ordered_ops()]
        ran = [(x["layerType"].astype(str), x["runtimePrecision"].astype(str)) for x in layers]
        products = [
            precision.Product(kernel, _DTYPES.get(dtype, dtype), int(kernel in _WITH_WEIGHTS))
            for kernel, dtype in ran
            if kernel in (*_WITH_WEIGHTS, *_OTHER_PRODUCTS)
        ]
        job, seen = self.job, precision.dtypes_of(products)
        if not job.precision.needs_calibration and precision.lacks(products, job):
            raise Unsupported(
                f"OpenVINO would multiply in {', '.join(seen) or 'nothing'}, not in {job.dtype}"
            )
        if self._hint == "f32" and (lower := {dtype for _, dtype in ran} & {"bf16", "f16"}):
            raise RuntimeError(
                f"dtype={job.dtype}, but OpenVINO computes some layers in {min(lower)}"
            )
        facts, hint = (
            precision.facts_of(products, job),
            self.compiled.get_property("PERFORMANCE_HINT"),
        )
        return facts | {
            "engine_precision": f"{facts['engine_precision']}; hint {self._hint}",
            "performance_hint": str(hint).rpartition(".")[2].lower(),
            "streams": str(self._streams),
        }

    def facts(self) -> dict[str, str]:
        return super().facts() | {"version.openvino": ov.__version__.partition("-")[0]}

    def release(self) -> None:
        self.compiled.release_memory()

    def explain(self, error: Exception) -> Exception:
        is_oom = any(sign in str(error) for sign in _OUT_OF_MEMORY)
        return MemoryError(str(error).strip().splitlines()[-1]) if is_oom else error
