"""A model compiled by OpenVINO, and its own account of what it runs."""

import math
from pathlib import Path
from typing import Any

import openvino as ov

from duelbench.inputs import Inputs
from duelbench.worker import precision
from duelbench.worker.backend import Array, Program, Unsupported
from duelbench.worker.backends.openvino import convert, programs
from duelbench.worker.batched import Batch
from duelbench.worker.exported import ExportedBackend, feed_of
from duelbench.worker.graphs import Conversion, Export
from duelbench.worker.handing import copy_files

#: Of each input.
Shapes = list[list[int]]

#: Left to itself, it computes in bfloat16 wherever it can. Around int8, too.
_HINTS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16", "int8_static": "f32"}
_DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "u8": "int8", "i8": "int8"}
_WITH_WEIGHTS = ("FullyConnected", "Convolution", "Deconvolution")
_OTHER_PRODUCTS = ("MatMul", "ScaledDotProductAttention")
_OUT_OF_MEMORY = ("Failed to allocate", "bad_alloc", "Cannot allocate")
_IDLE_STREAMS = (
    "options.performance_hint=throughput shares a batch among {0} streams, so below batch={0} "
    "some are idle"
)


class OpenVinoBackend(ExportedBackend):
    engine, error_signs = "OpenVINO", ("Exception from src/", "failed at src/")
    can_fork = True
    compiled: Any = None

    def wanted_export(self) -> Export:
        """It lowers the precision itself, as it compiles."""
        return Export("float32")

    def conversion(self) -> Conversion:
        bits = precision.weight_bits() if self.job.is_calibrated else None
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
        if not job.is_calibrated and job.dtype not in seen:
            raise Unsupported(f"OpenVINO would multiply in {', '.join(seen)}, not in {job.dtype}")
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

    def _streams_for(self, inputs: Inputs) -> programs.Streams:
        """Inputs of one shape get a model compiled for it, which is quicker on short calls."""
        names = convert.input_names(self.compiled)
        arrays, count = feed_of(names, inputs.batches[0]).values(), self._streams
        shapes = [[math.ceil(len(array) / count), *array.shape[1:]] for array in arrays]
        if (wanted := shapes if inputs.has_one_shape else None) != self._shapes:
            self._compile(wanted)
        idle = _IDLE_STREAMS.format(count)
        self.notes = [note for note in self.notes if note != idle]
        self.notes += [idle] * any(len(array) < count for array in arrays)
        facts = self.profile({}) | {"shapes": "fixed" if wanted else "dynamic"}
        return programs.Streams(self.compiled, count, facts | {"compile_cache": "none"})

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return programs.Forward(self._streams_for(Inputs(({"input_ids": ids},), len(ids))), ids)

    def prepare_inputs(self, inputs: Inputs) -> Program:
        if not self.checkpoint.needs_batches(inputs):
            return super().prepare_inputs(inputs)
        return programs.Predict(self._streams_for(inputs), self.checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        return super().facts() | {"version.openvino": ov.__version__.partition("-")[0]}

    def write_model(self, program: Any, folder: Path) -> tuple[dict[str, Any], list[str]]:
        """What its script has to know, and the packages that it needs."""
        assert self.graph
        copy_files(self.graph.files, folder)
        script = {
            "inputs": convert.input_names(self.compiled),
            "outputs": self.checkpoint.head.outputs,
            "settings": self._settings,
            "shapes": self._shapes,
            "streams": self._streams,
        }
        return script, ["openvino"]

    def release(self) -> None:
        self.compiled.release_memory()

    def explain(self, error: Exception) -> Exception:
        is_oom = any(sign in str(error) for sign in _OUT_OF_MEMORY)
        return MemoryError(str(error).strip().splitlines()[-1]) if is_oom else error
