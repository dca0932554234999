"""Threads, device, compiling and errors of a TensorFlow worker, with either Keras."""

import contextlib
import math
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port

from duelbench.catalog.precisions import FLOAT32
from duelbench.core.inputs import Inputs
from duelbench.protocol import nvidia
from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Backend, Call, Profiler, Unavailable
from duelbench.worker.backends import clustering
from duelbench.worker.backends.compiler import Compiler
from duelbench.worker.backends.tf_profiler import TensorFlowProfiler

XLA_MODES = ("xla", "xla_auto")
_CUDA = tf.sysconfig.get_build_info().get("cuda_version")
_OUT_OF_MEMORY = (
    "Dst tensor is not initialized",
    "_ALLOC_FAILED",
    "std::bad_alloc",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "out of memory",
)
_MATRIX_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv2D")


class TensorFlowRuntime(Backend):
    model: Any
    _wait: Callable[[], None] | None = None

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # TensorFlow ignores OMP_NUM_THREADS. Both pools get the count, as they do by default.
        tf.config.threading.set_intra_op_parallelism_threads(job.threads)
        tf.config.threading.set_inter_op_parallelism_threads(job.threads)
        self.on_cuda = job.device == "cuda"
        with clustering.switched_on() if job.mode == "xla_auto" else contextlib.nullcontext():
            self._choose_device()
        float_dtype = job.precision.float_dtype
        #: The name of Keras's dtype policy.
        self.policy = float_dtype if float_dtype == FLOAT32.float_dtype else f"mixed_{float_dtype}"

    def _choose_device(self) -> None:
        if not self.on_cuda:
            tf.config.set_visible_devices([], "GPU")
            return
        cards = tf.config.list_physical_devices("GPU")
        index = self.job.device_index
        if index >= len(cards):
            raise Unavailable(nvidia.missing_card(index, len(cards), "TensorFlow", _CUDA))
        self._card = cards[index]
        tf.config.set_visible_devices(self._card, "GPU")
        tf.config.experimental.set_memory_growth(self._card, True)
        tf.config.experimental.enable_tensor_float_32_execution(
            self.job.options.get("tf32") == "true"
        )

    def check_card(self, weight: Any) -> None:
        """Raise if a loaded weight is not on the card that was asked for. Then wait for that."""
        if self.on_cuda and "GPU" not in weight.device:
            raise RuntimeError(f"the weights are on {weight.device}, not the GPU")
        self.wait_for_card()

    def wait_for_card(self) -> None:
        """Have ``synchronize`` wait for the card from now on.

        TensorFlow's own ``sync_devices`` would run an op on every device with each call.
        """
        if self.on_cuda:
            self._wait = nvidia.waiter(self.job.device_index)

    def facts(self) -> dict[str, str]:
        parameters = sum(math.prod(weight.shape) for weight in self.model.trainable_weights)
        facts = {
            "version.tensorflow": tf.__version__,
            "parameters": str(parameters),
            "model_class": type(self.model).__name__,
            "onednn": "on" if _pywrap_util_port.IsMklEnabled() else "off",
        }
        if self.on_cuda:
            name = tf.config.experimental.get_device_details(self._card).get("device_name")
            allows_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
            facts |= nvidia.facts(self.job.device_index, name, allows_tf32, _CUDA)
        return facts

    def model_bytes(self) -> int:
        weights = self.model.weights
        return int(
            sum(math.prod(weight.shape) * tf.as_dtype(weight.dtype).size for weight in weights)
        )

    def profiler(self, inputs: Inputs) -> Profiler:
        return TensorFlowProfiler(self.job.scratch)

    def synchronize(self) -> None:
        if self._wait:
            self._wait()

    def reset_device_peak(self) -> None:
        if self.on_cuda:
            tf.config.experimental.reset_memory_stats("GPU:0")

    def device_peak_bytes(self) -> int | None:
        return tf.config.experimental.get_memory_info("GPU:0")["peak"] if self.on_cuda else None

    def explain(self, error: Exception) -> Exception:
        text = str(error)
        if not _is_out_of_memory(error):
            return error
        lines = [line.strip() for line in text.splitlines() if "alloc" in line.lower()]
        return MemoryError(lines[0] if lines else text)


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return True
    is_tensorflows = isinstance(error, tf.errors.OpError | RuntimeError)
    return is_tensorflows and any(sign in str(error) for sign in _OUT_OF_MEMORY)


class TensorFlowCompiler(Compiler):
    """Makes ``tf.function``s.

    Their inputs must be arguments and their outputs returned, or a graph could fold or prune them.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        #: All that it has made. The first is the one that is timed.
        self._functions: list[Any] = []
        if job.mode == "xla_auto":
            self.compile_calls = clustering.COMPILE_CALLS

    def compiled(self, function: Callable[..., Any], signature: Any = None) -> Any:
        if self._job.mode == "eager":
            return function
        graph_function = tf.function(function, signature, jit_compile=self._job.mode == "xla")
        self._functions.append(graph_function)
        return graph_function

    def to_device(self, arrays: Any) -> Any:
        return tensors_on_device(arrays)

    def compilations(self) -> int:
        return sum(function.experimental_get_tracing_count() for function in self._functions)

    def facts(self, call: Call) -> dict[str, str]:
        if self._functions and not self._functions[0].experimental_get_tracing_count():
            raise RuntimeError("tf.function ran eagerly")
        mode = self._job.mode
        has_cache = "persistent_cache_directory" in os.environ.get("TF_XLA_FLAGS", "")
        facts = {"compile_cache": "unknown" if has_cache and mode in XLA_MODES else "none"}
        if mode == "xla_auto":
            facts |= clustering.facts_of(call, self._job.scratch)
        return facts


def tensors_on_device(arrays: Any) -> Any:
    """Return an array, or a dict of them, as tensors of the same dtypes on the device."""
    return tf.nest.map_structure(lambda array: tf.identity(tf.constant(array)), arrays)


def dtypes_in(function: Callable[[Any], Any], tensors: Any) -> list[str]:
    """Trace a call, and return the dtypes of its matrix products. A layer may ignore the policy."""
    graph = tf.function(function).get_concrete_function(tensors).graph
    products = (op for op in graph.get_operations() if op.type.startswith(_MATRIX_PRODUCTS))
    return sorted({op.outputs[0].dtype.name for op in products})


def array_of(tensor: Any) -> Array:
    """Return the tensor's values on the host, as float32."""
    array: Array = tf.cast(tensor, tf.float32).numpy()
    return array
