"""Threads, device, compiling and errors of a TensorFlow worker, with either Keras."""

import contextlib
import math
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port

from duelbench.protocol import nvidia
from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Backend, Program, Unavailable
from duelbench.worker.backends import clustering

XLA_MODES = ("xla", "xla_auto")
_CUDA = tf.sysconfig.get_build_info().get("cuda_version")
_OUT_OF_MEMORY = (
    *("Dst tensor is not initialized", "_ALLOC_FAILED", "std::bad_alloc"),
    *("CUDA_ERROR_OUT_OF_MEMORY", "out of memory"),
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
        #: For Keras.
        self.policy = "float32" if job.dtype == "float32" else f"mixed_{job.dtype}"

    def _choose_device(self) -> None:
        if not self.on_cuda:
            tf.config.set_visible_devices([], "GPU")
            return
        cards = tf.config.list_physical_devices("GPU")
        if self.job.device_index >= len(cards):
            index = self.job.device_index
            raise Unavailable(nvidia.missing_card(index, len(cards), "TensorFlow", _CUDA))
        self._card = cards[self.job.device_index]
        tf.config.set_visible_devices(self._card, "GPU")
        tf.config.experimental.set_memory_growth(self._card, True)
        tf.config.experimental.enable_tensor_float_32_execution(
            self.job.options.get("tf32") == "true"
        )

    def check_card(self, weight: Any) -> None:
        if self.on_cuda and "GPU" not in weight.device:
            raise RuntimeError(f"the weights are on {weight.device}, not the GPU")
        self.wait_for_card()

    def wait_for_card(self) -> None:
        """From now on. ``sync_devices`` would run an op on every device with each call."""
        if self.on_cuda:
            self._wait = nvidia.waiter(self.job.device_index)

    def facts(self) -> dict[str, str]:
        facts = {
            "version.tensorflow": tf.__version__,
            "parameters": str(sum(math.prod(w.shape) for w in self.model.trainable_weights)),
            "model_class": type(self.model).__name__,
            "onednn": "on" if _pywrap_util_port.IsMklEnabled() else "off",
        }
        if self.on_cuda:
            name = tf.config.experimental.get_device_details(self._card).get("device_name")
            allows_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
            facts |= nvidia.facts(self.job.device_index, name, allows_tf32, _CUDA)
        return facts

    def model_bytes(self) -> int:
        return int(sum(math.prod(w.shape) * tf.as_dtype(w.dtype).size for w in self.model.weights))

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
        is_sign = isinstance(error, tf.errors.OpError | RuntimeError) and any(
            sign in text for sign in _OUT_OF_MEMORY
        )
        if is_sign or isinstance(error, tf.errors.ResourceExhaustedError):
            lines = [line.strip() for line in text.splitlines() if "alloc" in line.lower()]
            return MemoryError(lines[0] if lines else text)
        return error


class Functions(Program):
    """Compiles a program's functions as its mode asks, and proves that."""

    job: Job
    functions: list[Any]

    def compiled(self, function: Callable[..., Any], signature: Any = None) -> Any:
        if self.job.mode == "eager":
            return function
        if self.job.mode == "xla_auto":
            self.compile_calls = clustering.COMPILE_CALLS
        jit_compile = self.job.mode == "xla"
        self.functions.append(tf.function(function, signature, jit_compile=jit_compile))
        return self.functions[-1]

    def compilations(self) -> int:
        return sum(function.experimental_get_tracing_count() for function in self.functions)

    def facts(self) -> dict[str, str]:
        if self.functions and not self.functions[0].experimental_get_tracing_count():
            raise RuntimeError("tf.function ran eagerly")
        has_cache = "persistent_cache_directory" in os.environ.get("TF_XLA_FLAGS", "")
        cache = "unknown" if has_cache and self.job.mode in XLA_MODES else "none"
        is_auto = self.job.mode == "xla_auto"
        clusters = clustering.facts_of(self.call, self.job.scratch) if is_auto else {}
        return super().facts() | {"compile_cache": cache} | clusters


def dtypes_in(function: Callable[[Any], Any], tensors: Any) -> list[str]:
    """Of the products in a traced call, since a layer may ignore the policy."""
    graph = tf.function(function).get_concrete_function(tensors).graph
    products = (op for op in graph.get_operations() if op.type.startswith(_MATRIX_PRODUCTS))
    return sorted({op.outputs[0].dtype.name for op in products})


def array_of(tensor: Any) -> Array:
    array: Array = tf.cast(tensor, tf.float32).numpy()
    return array
