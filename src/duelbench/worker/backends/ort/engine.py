"""An ONNX Runtime session, and its own account of what it runs."""

import json
import re
from pathlib import Path
from typing import Any

import onnxruntime as ort

from duelbench.catalog.precisions import FLOAT32, INT8_BLOCKS
from duelbench.core.inputs import Inputs
from duelbench.protocol import nvidia
from duelbench.protocol.job import Job
from duelbench.worker.backend import Profiler, Unavailable, Unsupported
from duelbench.worker.backends.ort.kernels import kernels_among, layers_in
from duelbench.worker.backends.ort.passes import fusing, quantizing
from duelbench.worker.backends.ort.profiler import OrtProfiler
from duelbench.worker.batched import Batch
from duelbench.worker.graphs import files, precision
from duelbench.worker.graphs.engine import Engine
from duelbench.worker.graphs.feeds import feed_of
from duelbench.worker.graphs.passes import Pass

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_OUT_OF_MEMORY = ("Failed to allocate memory", "bad_alloc", "out of memory", "_ALLOC_FAILED")
_NO_KERNEL = ("NOT_IMPLEMENTED", "INVALID_GRAPH")
#: By the values of ``options.graph_optimization``.
LEVELS = {
    "disable": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_PRODUCTS = re.compile("MatMul|Gemm|Conv|Attention")
#: Kernels in int8 are known by their names, since some take floats and quantise them themselves.
_IN_INT8 = re.compile("Integer|^DynamicQuantize|^Q(Linear|Gemm|Attention)|^MatMulNBits")
#: The release from which ``int8_blocks`` runs.
_FIRST_WITH_BLOCKS = (1, 23)
_UNFUSED_ATTENTION = "options.fusions matched no attention of {}, which has most to gain"
_MAPPED = "ONNX Runtime maps weights this large, so its peak memory counts only those that it read"


class OrtEngine(Engine):
    """The half of ONNX Runtime's backends that opens a graph in a session."""

    engine = "ONNX Runtime"
    error_signs = ("[ONNXRuntimeError]",)
    graph_file = files.ONNX
    session: Any = None

    def __init__(self, job: Job) -> None:
        ort.disable_telemetry_events()
        self.provider = _CUDA if job.device == "cuda" else _CPU
        if self.provider not in ort.get_available_providers():
            raise Unavailable(
                "this ONNX Runtime has no CUDA; replace onnxruntime with onnxruntime-gpu, "
                "or use device=cpu"
            )
        _refuse_blocks_if_too_old(job)
        self._fuses = job.options.get("fusions") == "true"
        self._cuda_version = getattr(ort, "cuda_version", None)
        self._profiled_feed: Batch | None = None  # which the graph is known to take
        super().__init__(job)

    @property
    def export_dtype(self) -> str:
        return self.job.precision.float_dtype

    @property
    def optimization_level(self) -> Any:
        return LEVELS[self.job.options.get("graph_optimization", "all")]

    def passes(self) -> list[Pass]:
        passes = [fusing(self.subject, self.kind)] if self._fuses else []
        if self.job.precision.is_lossy:
            passes += quantizing(self.job.precision, self.job.recipe)
        return passes

    def _open(self, file: Path) -> None:
        self.session = None  # so that two are never in memory at once
        if self.provider == _CUDA:
            ort.preload_dlls()  # finds the CUDA libraries that pip installed
        self.session = ort.InferenceSession(
            file,
            self._session_options(),
            self._providers(),
            enable_fallback=0,
            disabled_optimizers=self._harmful_optimizers(),
        )
        if self.session.get_providers()[0] != self.provider:  # it went on without the card
            raise Unavailable(
                nvidia.old_driver("ONNX Runtime", self._cuda_version)
                or f"ONNX Runtime could not start CUDA on device {self.job.device_index}; "
                "the worker's log names what is missing"
            )

    def _session_options(self) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.job.threads
        options.graph_optimization_level = self.optimization_level
        options.enable_profiling = True  # until ``profile`` has seen one call
        options.profile_file_prefix = str(Path(self.job.scratch, "profile"))
        return options

    def _providers(self) -> list[Any]:
        if self.provider == _CPU:
            return [_CPU]
        allows_tf32 = self.job.options.get("tf32") == "true"
        return [(_CUDA, {"device_id": self.job.device_index, "use_tf32": int(allows_tf32)})]

    def _harmful_optimizers(self) -> list[str]:
        if self.job.module and self.job.precision.needs_calibration:
            # With fixed shapes, this puts a reshape between each product and its int8 inputs.
            return ["MatMulAddFusion"]
        return []

    def profile(self, batch: Batch) -> dict[str, str]:
        """Return tags on the kernels of one call, and refuse any that are not as the job asks.

        Where ONNX Runtime lacks a kernel, it casts to float32 or moves to the CPU without a word.
        """
        events = self._events_of_one_call(batch)
        multiplying = [event for event in events if _PRODUCTS.search(event["args"]["op_name"])]
        providers = {event["args"]["provider"] for event in multiplying}
        if other_providers := providers - {self.provider}:
            raise Unsupported(
                "ONNX Runtime would run matrix products of this model with "
                f"{min(other_providers)}, not on {self.job.device}"
            )
        products = list(map(self._product_of, multiplying))
        if precision.lacks(products, self.job) and not self.job.is_lossy:
            raise Unsupported(
                f"ONNX Runtime has no {self.job.dtype} matrix product on this {self.job.device}, "
                f"and would compute in {', '.join(precision.dtypes_of(products)) or 'float32'}"
            )
        self._check_float_layers(products)
        if self._fuses and not any("Attention" in product.kernel for product in products):
            self.notes.append(_UNFUSED_ATTENTION.format(self.subject))
        if (self.model_bytes() or 0) > files.MOST_INLINE_BYTES:
            self.notes.append(_MAPPED)
        facts = precision.facts_of(products, self.job)
        return facts | self._facts_of_kernels(events) | self._facts_of_session()

    def _events_of_one_call(self, batch: Batch) -> list[dict[str, Any]]:
        """Run one call, end the profiling, and return the profile's record of each kernel."""
        self._call_for_the_profile(batch)
        return kernels_among(json.loads(Path(self.session.end_profiling()).read_text()))

    def _call_for_the_profile(self, batch: Batch) -> None:
        names = [graph_input.name for graph_input in self.session.get_inputs()]
        self._profiled_feed = feed_of(names, batch)
        self.session.run(None, self._profiled_feed)

    def _product_of(self, event: dict[str, Any]) -> precision.Product:
        """Return the product that one record of the profile stands for."""
        kernel = event["args"]
        name = kernel["op_name"]
        if _IN_INT8.search(name):
            dtype = "int8"
        else:
            first_input = kernel["input_type_shape"][0]  # its shape, under its type
            dtype = next(iter(first_input))
        return precision.Product(name, "float32" if dtype == "float" else dtype, layers_in(kernel))

    def _facts_of_kernels(self, events: list[dict[str, Any]]) -> dict[str, str]:
        """Return any further tags that a subclass reads from the profile."""
        return {}

    def _facts_of_session(self) -> dict[str, str]:
        """Return the tags that prove its options, as the session itself tells them."""
        level = self.session.get_session_options().graph_optimization_level
        facts = {"graph_optimization": next(name for name in LEVELS if LEVELS[name] == level)}
        if self.provider == _CUDA:
            allows_tf32 = self.session.get_provider_options()[_CUDA].get("use_tf32") == "1"
            facts |= nvidia.facts(self.job.device_index, None, allows_tf32, self._cuda_version)
        return facts

    def facts(self) -> dict[str, str]:
        facts = {"fusions": "false"} | super().facts()
        if self.provider == _CUDA:
            facts |= nvidia.facts(self.job.device_index, cuda=self._cuda_version)
        return facts | {"version.onnxruntime": ort.__version__}

    def profiler(self, inputs: Inputs) -> Profiler:
        profiled = self._copy_to_profile()
        profiled._open_graph()  # a new session has its profiler on
        return OrtProfiler(profiled.session, profiled.prepare_inputs(inputs))

    def release(self) -> None:
        """Shrink its arena, which gives memory back only at the end of a call that asks for it."""
        if self._profiled_feed is None or self.is_per_shape:
            return
        options = ort.RunOptions()
        arena = f"gpu:{self.job.device_index}" if self.provider == _CUDA else "cpu:0"
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arena)
        self.session.run(None, self._profiled_feed, options)

    def explain(self, error: Exception) -> Exception:
        text = str(error)
        if any(sign in text for sign in _OUT_OF_MEMORY):
            return MemoryError(text)
        has_narrow_floats = self.job.precision.float_dtype != FLOAT32.float_dtype
        if has_narrow_floats and any(sign in text for sign in _NO_KERNEL):
            cause = text.rpartition(" : ")[2]
            return Unsupported(f"ONNX Runtime lacks {self.job.dtype} kernels here: {cause}")
        return super().explain(error)


def _refuse_blocks_if_too_old(job: Job) -> None:
    release = tuple(map(int, ort.__version__.split(".")[:2]))
    if job.precision is INT8_BLOCKS and release < _FIRST_WITH_BLOCKS:
        needed = ".".join(map(str, _FIRST_WITH_BLOCKS))
        raise Unavailable(
            f"dtype={job.dtype} needs ONNX Runtime {needed} or later, not {ort.__version__}; "
            "upgrade it"
        )
