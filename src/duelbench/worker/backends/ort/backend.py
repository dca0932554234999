"""An ONNX Runtime session, and its own account of what it runs."""

import json
import re
from pathlib import Path
from typing import Any

import onnxruntime as ort

from duelbench.inputs import Inputs
from duelbench.keys import INT8
from duelbench.worker import nvidia, precision
from duelbench.worker.backend import Array, Outputs, Program, Unavailable, Unsupported
from duelbench.worker.backends.ort import predict
from duelbench.worker.batched import Batch
from duelbench.worker.exported import ExportedBackend
from duelbench.worker.graphs import MOST_INLINE_BYTES, ONNX, Conversion, Export
from duelbench.worker.handing import copy_files
from duelbench.worker.heads import COMPARED
from duelbench.worker.job import Job

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_OUT_OF_MEMORY = ("Failed to allocate memory", "bad_alloc", "out of memory", "_ALLOC_FAILED")
_NO_KERNEL = ("NOT_IMPLEMENTED", "INVALID_GRAPH")
_LEVELS = {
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


class OrtBackend(ExportedBackend):
    engine, error_signs = "ONNX Runtime", ("[ONNXRuntimeError]",)
    can_fork = True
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
        return Export("float32" if self.job.dtype in INT8 else self.job.dtype, is_traced)

    def conversion(self) -> Conversion | None:
        int8 = self.job.dtype if self.job.dtype in INT8 else None
        if not (int8 or self._fuses):
            return None
        settings = {
            "fuses_as": self._fuses and [self.checkpoint.model_type, self.checkpoint.kind],
            "int8": int8,
            "weight_bits": int8 and precision.weight_bits(),
        }
        kind = "_".join(filter(None, ["ort", "fused" * self._fuses, int8]))
        return Conversion(kind, f"{__package__}.convert.main", ("onnxruntime", "onnx"), settings)

    def _open(self, folder: Path) -> None:
        self.session, options = None, ort.SessionOptions()
        options.intra_op_num_threads = self.job.threads
        options.graph_optimization_level = _LEVELS[
            self.job.options.get("graph_optimization", "all")
        ]
        options.enable_profiling = True  # until ``profile`` has seen one call
        options.profile_file_prefix = str(self.folder / "profile")
        allows_tf32 = self.job.options.get("tf32") == "true"
        on_cuda = {"device_id": self.job.device_index, "use_tf32": int(allows_tf32)}
        if self.provider == _CUDA:
            ort.preload_dlls()  # finds the CUDA libraries that pip installed
        providers = [(_CUDA, on_cuda)] if self.provider == _CUDA else [_CPU]
        self.session = ort.InferenceSession(folder / ONNX, options, providers, enable_fallback=0)
        if self.session.get_providers()[0] != self.provider:  # it went on without the card
            raise Unavailable(
                nvidia.old_driver("ONNX Runtime", self._cuda)
                or f"ONNX Runtime could not start CUDA on device {self.job.device_index}; "
                "the worker's log names what is missing"
            )

    def profile(self, batch: Batch) -> dict[str, str]:
        """Where it lacks a kernel, it casts to float32 or moves to the CPU without a word."""
        self._first_row = predict.feed_of(self.session, batch)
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
        if self.job.dtype not in (seen := precision.dtypes_of(products)) and not self.job.is_lossy:
            raise Unsupported(
                f"ONNX Runtime has no {self.job.dtype} matrix product on this {self.job.device}, "
                f"and would compute in {', '.join(seen)}"
            )
        if self._fuses and not any("Attention" in product.kernel for product in products):
            self.notes.append(_UNFUSED_ATTENTION.format(self.checkpoint.model_type))
        if (self.model_bytes() or 0) > MOST_INLINE_BYTES:
            self.notes.append(_MAPPED)
        level = self.session.get_session_options().graph_optimization_level
        facts = precision.facts_of(products, self.job)
        facts["graph_optimization"] = next(name for name in _LEVELS if _LEVELS[name] == level)
        if self.provider == _CUDA:
            allows_tf32 = self.session.get_provider_options()[_CUDA].get("use_tf32") == "1"
            facts |= nvidia.facts(self.job.device_index, None, allows_tf32, self._cuda)
        return facts

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return _Forward(self.session, self.job, ids)

    def prepare_inputs(self, inputs: Inputs) -> Program:
        if not self.checkpoint.needs_batches(inputs):
            return super().prepare_inputs(inputs)
        kind = predict.Predict if self.job.device == "cpu" else predict.PredictOnCard
        return kind(self.session, self.checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        facts = {"fusions": "false"} | super().facts()
        if self.provider == _CUDA:
            facts |= nvidia.facts(self.job.device_index, cuda=self._cuda)
        return facts | {"version.onnxruntime": ort.__version__}

    def write_model(self, program: Any, folder: Path) -> tuple[dict[str, Any], list[str]]:
        """What its script has to know, and the packages that it needs."""
        assert self.graph
        copy_files(self.graph.files, folder)
        level = _LEVELS[self.job.options.get("graph_optimization", "all")].name
        script = {"inputs": [one.name for one in self.session.get_inputs()], "level": level}
        return script, ["onnxruntime-gpu" if self.provider == _CUDA else "onnxruntime"]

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


class _Forward(Program):
    compile_calls = 2  # the first call records a memory plan, and the second allocates it

    def __init__(self, session: Any, job: Job, ids: Array) -> None:
        self.session = session
        self.names = [output.name for output in session.get_outputs()]
        self.feed, self.binding = {"ids": ids}, None
        # Only a card needs a binding to keep inputs and outputs. On the CPU it would spare each
        # call the making of its outputs, which a plain ``run`` and the other frameworks pay for.
        if job.device != "cpu":
            self.ids = ort.OrtValue.ortvalue_from_numpy(ids, job.device, job.device_index)
            self.binding = session.io_binding()
            self.binding.bind_ortvalue_input("ids", self.ids)
            for name in self.names:
                self.binding.bind_output(name, job.device, job.device_index)

    def call(self) -> object:
        if self.binding is None:
            return self.session.run(None, self.feed)
        return self.session.run_with_iobinding(self.binding)  # returns when the device is done

    def outputs(self, ids: Array) -> Outputs:
        arrays = self.session.run(None, {"ids": ids})
        return {n: array for n, array in zip(self.names, arrays, strict=True) if n in COMPARED}

    def facts(self) -> dict[str, str]:
        return {"compile_cache": "none"}
