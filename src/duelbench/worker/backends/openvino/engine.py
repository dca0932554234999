"""A model compiled by OpenVINO, and its own account of what it runs."""

from pathlib import Path
from typing import Any, NamedTuple

import openvino as ov

from duelbench.catalog.precisions import FLOAT32, INT8_STATIC
from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Profiler, Unsupported
from duelbench.worker.backends.openvino import convert
from duelbench.worker.backends.openvino.passes import CONVERTING, quantizing
from duelbench.worker.backends.openvino.profiler import OpenVinoProfiler
from duelbench.worker.batched import Batch, Batched
from duelbench.worker.graphs import precision
from duelbench.worker.graphs.engine import Engine
from duelbench.worker.graphs.passes import Pass

#: The shape of each of a graph's inputs.
Shapes = list[list[int]]

#: OpenVINO's name for each float type.
_HINTS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
#: Our name for each type that its kernels compute in.
_DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "u8": "int8", "i8": "int8"}
_NARROW_FLOATS = {"bf16", "f16"}
_PRODUCTS_WITH_WEIGHTS = ("FullyConnected", "Convolution", "Deconvolution")
_PRODUCTS_OF_ACTIVATIONS = ("MatMul", "ScaledDotProductAttention")
_OUT_OF_MEMORY = ("Failed to allocate", "bad_alloc", "Cannot allocate")


class _Kernel(NamedTuple):
    """One step of a compiled model, in OpenVINO's words."""

    name: str
    dtype: str


class OpenVinoEngine(Engine):
    """The half of OpenVINO's backends that compiles a graph."""

    engine = "OpenVINO"
    error_signs = ("Exception from src/", "failed at src/")
    graph_file = convert.MODEL
    compiled: Any = None

    @property
    def export_dtype(self) -> str:
        """Always float32, since OpenVINO lowers the precision itself, as it compiles."""
        return FLOAT32.name

    def passes(self) -> list[Pass]:
        job = self.job
        if not job.precision.is_lossy:  # compiling lowers a float's precision
            return [CONVERTING]
        if job.precision is not INT8_STATIC:
            raise Unsupported(f"OpenVINO has no dtype={job.dtype}")
        return [CONVERTING, *quantizing(job.recipe)]

    def _open(self, file: Path) -> None:
        self._file = file
        self._compile(None)

    def _compile(self, shapes: Shapes | None, *, with_counters: bool = False) -> None:
        """Compile the graph for inputs of these shapes, or of any, in place of the last."""
        job = self.job
        self.compiled = None  # so that two are never in memory at once
        core = ov.Core()
        core.set_property({"ENABLE_MMAP": False})  # mapped weights count only where they were read
        model = core.read_model(self._file)
        self._shapes = shapes
        if shapes:
            model.reshape(dict(enumerate(shapes)))
        # Left to itself, it computes in bfloat16 wherever it can, even between layers in int8.
        hint = _HINTS[job.precision.float_dtype]
        self._settings = {
            "INFERENCE_PRECISION_HINT": hint,
            "PERFORMANCE_HINT": job.options.get("performance_hint", "latency").upper(),
            "INFERENCE_NUM_THREADS": job.threads,
            "ENABLE_HYPER_THREADING": True,  # which ``threads`` counts
            "ENABLE_CPU_PINNING": False,  # no other framework is pinned
        }
        self.compiled = core.compile_model(
            model, "CPU", self._settings | {"PERF_COUNT": with_counters}
        )
        if self._precision_hint != hint:
            raise Unsupported(
                f"OpenVINO has no {job.dtype} on this processor, "
                f"and would use {self._precision_hint}"
            )
        threads = self.compiled.get_property("INFERENCE_NUM_THREADS")
        if threads != job.threads:
            raise Unsupported(f"OpenVINO would use {threads} threads, not threads={job.threads}")

    @property
    def _precision_hint(self) -> str:
        """The float type that the compiled model really took."""
        return str(self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())

    @property
    def _performance_hint(self) -> str:
        """The value of ``options.performance_hint`` that the compiled model really took."""
        return str(self.compiled.get_property("PERFORMANCE_HINT")).rpartition(".")[2].lower()

    @property
    def _streams(self) -> int:
        """How many requests share a batch's rows. A graph of one shape takes only whole batches."""
        if self._performance_hint != "throughput" or self.is_per_shape:
            return 1
        return int(self.compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))

    def profile(self, batch: Batch) -> dict[str, str]:
        """Return tags on the kernels of the compiled model, which tells them without a call."""
        job = self.job
        kernels = self._kernels()
        products = _products_among(kernels)
        if not job.precision.is_lossy and precision.lacks(products, job):
            dtypes = ", ".join(precision.dtypes_of(products)) or "nothing"
            raise Unsupported(f"OpenVINO would multiply in {dtypes}, not in {job.dtype}")
        narrow_floats = {kernel.dtype for kernel in kernels} & _NARROW_FLOATS
        if self._precision_hint == "f32" and narrow_floats:
            raise RuntimeError(
                f"dtype={job.dtype}, but OpenVINO computes some layers in {min(narrow_floats)}"
            )
        self._check_float_layers(products)
        facts = precision.facts_of(products, job)
        return facts | {
            "engine_precision": f"{facts['engine_precision']}; hint {self._precision_hint}",
            "performance_hint": self._performance_hint,
            "streams": str(self._streams),
        }

    def _kernels(self) -> list[_Kernel]:
        records = [op.get_rt_info() for op in self.compiled.get_runtime_model().get_ordered_ops()]
        return [
            _Kernel(record["layerType"].astype(str), record["runtimePrecision"].astype(str))
            for record in records
        ]

    def facts(self) -> dict[str, str]:
        return super().facts() | {"version.openvino": ov.__version__.partition("-")[0]}

    def profiler(self, inputs: Inputs) -> Profiler:
        if self._streams > 1:
            raise Unsupported(
                "OpenVINO's counters are those of one stream, and "
                f"options.performance_hint=throughput has {self._streams}"
            )
        profiled = self._copy_to_profile()
        profiled._compile(self._shapes, with_counters=True)
        program = profiled.prepare_inputs(inputs)
        if not isinstance(program, Batched):
            raise Unsupported(
                f"{type(self).__name__} has a program whose inferences cannot be counted"
            )
        return OpenVinoProfiler(profiled.compiled, program)

    def release(self) -> None:
        self.compiled.release_memory()

    def explain(self, error: Exception) -> Exception:
        if any(sign in str(error) for sign in _OUT_OF_MEMORY):
            return MemoryError(str(error).strip().splitlines()[-1])
        return super().explain(error)


def _products_among(kernels: list[_Kernel]) -> list[precision.Product]:
    products = []
    for kernel in kernels:
        dtype = _DTYPES.get(kernel.dtype, kernel.dtype)
        if kernel.name in _PRODUCTS_WITH_WEIGHTS:
            products.append(precision.Product(kernel.name, dtype, layers=1))
        elif kernel.name in _PRODUCTS_OF_ACTIVATIONS:
            products.append(precision.Product(kernel.name, dtype, layers=0))
    return products
