"""Threads, device and errors of a TensorFlow worker."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
import tf_keras
import transformers
from tensorflow.python.util import _pywrap_util_port

from duelbench.inputs import Inputs
from duelbench.worker import nvidia
from duelbench.worker.backend import Architecture, Array, Backend, Program, Unavailable, Unsupported
from duelbench.worker.backends.tensorflow import generate, model, predict, programs
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.job import Job

_CUDA = tf.sysconfig.get_build_info().get("cuda_version")
_OUT_OF_MEMORY = (
    *("Dst tensor is not initialized", "_ALLOC_FAILED", "std::bad_alloc"),
    *("CUDA_ERROR_OUT_OF_MEMORY", "out of memory"),
)
_MATRIX_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv2D")
_PROGRAMS: dict[str, type[programs.TensorFlowProgram]] = {
    "forward": programs.Forward,
    "train": programs.Train,
    "generate": programs.Generate,
}
_OVERFLOWS = "masks with a constant that float16 cannot hold"
#: What transformers' TensorFlow code cannot do, by model type and dtype or task.
GAPS = {
    ("ctrl", "bfloat16"): "adds float32 positions to 16-bit activations, and raises",
    ("ctrl", "float16"): "adds float32 positions to 16-bit activations, and raises",
    ("t5", "float16"): _OVERFLOWS,
    ("transfo-xl", "float16"): _OVERFLOWS,
    ("xlm", "float16"): _OVERFLOWS,
    ("transfo-xl", "train"): "does not tie its head to its embeddings, so it is another model",
}


class TensorFlowBackend(Backend):
    can_predict = can_fork = True
    model: Any
    _compute_dtype = ""
    _wait: Callable[[], None] | None = None

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if not hasattr(transformers, "TFAutoModel"):
            raise Unavailable(
                f"transformers {transformers.__version__} has no TensorFlow models; "
                "install 'transformers<5', or give TensorFlow its own interpreters.tf"
            )
        # TensorFlow ignores OMP_NUM_THREADS. Both pools get the count, as they do by default.
        tf.config.threading.set_intra_op_parallelism_threads(job.threads)
        tf.config.threading.set_inter_op_parallelism_threads(job.threads)
        self.on_cuda = job.device == "cuda"
        self._choose_device()
        tf_keras.utils.set_random_seed(job.seed % 2**32)
        policy = "float32" if job.dtype == "float32" else f"mixed_{job.dtype}"
        tf_keras.mixed_precision.set_global_policy(policy)
        self.checkpoint = Checkpoint(job)
        self._files: list[Path] = []

    @classmethod
    def import_model(cls, job: Job) -> None:
        Checkpoint(job).model_class("TF", "TensorFlow")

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

    def architecture(self) -> Architecture:
        return self.checkpoint.architecture()

    def fetch(self) -> None:
        model_type = self.checkpoint.model_type
        for wish in (self.job.dtype, self.job.task):
            if gap := GAPS.get((model_type, wish)):
                raise Unsupported(f"no {wish}: transformers' TensorFlow {model_type} {gap}")
        self._files = model.fetch(self.checkpoint)

    def load(self) -> None:
        self.model, notes = model.build(self.checkpoint, self._files, self.untimed)
        self.notes = [*self.checkpoint.notes, *notes]
        if self.on_cuda and "GPU" not in self.model.weights[0].device:
            raise RuntimeError(f"the weights are on {self.model.weights[0].device}, not the GPU")
        if self.on_cuda:
            # ``sync_devices`` runs an op on every device, which would be timed with each call.
            self._wait = nvidia.waiter(self.job.device_index)

    def observe(self, inputs: Inputs) -> dict[str, str]:
        self._compute_dtype = self._compute_dtype or self._dtypes_for(self.checkpoint.trial(inputs))
        return {"compute_dtype": self._compute_dtype}

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return _PROGRAMS[self.job.task](self.model, self.checkpoint, ids, new_tokens)

    def prepare_inputs(self, inputs: Inputs) -> Program:
        if not self.checkpoint.needs_batches(inputs):
            return super().prepare_inputs(inputs)
        kind = generate.Generate if self.job.task == "generate" else predict.Predict
        return kind(self.model, self.checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        facts = self.checkpoint.facts() | {
            "version.tensorflow": tf.__version__,
            "version.tf_keras": tf_keras.__version__,
            "parameters": str(sum(w.shape.num_elements() for w in self.model.trainable_weights)),
            "model_class": type(self.model).__name__,
            "attention": "eager",  # transformers has no fused attention for TensorFlow
            "onednn": "on" if _pywrap_util_port.IsMklEnabled() else "off",
        }
        if self.on_cuda:
            name = tf.config.experimental.get_device_details(self._card).get("device_name")
            allows_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
            facts |= nvidia.facts(self.job.device_index, name, allows_tf32, _CUDA)
        return facts

    def model_bytes(self) -> int:
        return sum(w.shape.num_elements() * w.dtype.size for w in self.model.weights)

    def _dtypes_for(self, row: dict[str, Array]) -> str:
        """The dtypes of the products in a traced call, since a layer may ignore the policy."""
        if self.job.dtype == "float32":
            return str(self.model.compute_dtype)
        call = tf.function(lambda tensors: self.model(**tensors)[0])
        graph = call.get_concrete_function({n: programs.tensor_of(a) for n, a in row.items()}).graph
        products = (op for op in graph.get_operations() if op.type.startswith(_MATRIX_PRODUCTS))
        dtypes = sorted({op.outputs[0].dtype.name for op in products})
        if self.job.dtype not in dtypes:
            raise RuntimeError(f"dtype={self.job.dtype}, but the model multiplies in {dtypes}")
        return "+".join(dtypes)

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        cause = error and self.checkpoint.explain_first_call(error, self.model.call)
        if cause and cause is not error:
            raise cause from error
        return False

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
