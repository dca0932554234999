"""A checkpoint in TensorFlow."""

from pathlib import Path

import tf_keras
import transformers

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Architecture, Array, Program, Unavailable, Unsupported
from duelbench.worker.backends.tensorflow import generate, model, predict, programs
from duelbench.worker.backends.tf_runtime import TensorFlowRuntime, dtypes_in
from duelbench.worker.checkpoint import Checkpoint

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


class TensorFlowBackend(TensorFlowRuntime):
    can_predict = can_fork = True
    _compute_dtype = ""

    def __init__(self, job: Job) -> None:
        if not hasattr(transformers, "TFAutoModel"):
            raise Unavailable(
                f"transformers {transformers.__version__} has no TensorFlow models; "
                "install 'transformers<5', or give TensorFlow its own interpreters.tf"
            )
        super().__init__(job)
        tf_keras.utils.set_random_seed(job.seed % 2**32)
        tf_keras.mixed_precision.set_global_policy(self.policy)
        self.checkpoint = Checkpoint(job)
        self._files: list[Path] = []

    @classmethod
    def import_model(cls, job: Job) -> None:
        Checkpoint(job).model_class("TF", "TensorFlow")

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
        self.check_card(self.model.weights[0])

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
        # transformers has no fused attention for TensorFlow.
        own = {"version.tf_keras": tf_keras.__version__, "attention": "eager"}
        return self.checkpoint.facts() | super().facts() | own

    def _dtypes_for(self, row: dict[str, Array]) -> str:
        """The dtypes of the products in a traced call, since a layer may ignore the policy."""
        if self.job.dtype == "float32":
            return str(self.model.compute_dtype)
        tensors = {name: programs.tensor_of(array) for name, array in row.items()}
        dtypes = dtypes_in(lambda given: self.model(**given)[0], tensors)
        if self.job.dtype not in dtypes:
            raise RuntimeError(f"dtype={self.job.dtype}, but the model multiplies in {dtypes}")
        return "+".join(dtypes)

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        cause = error and self.checkpoint.explain_first_call(error, self.model.call)
        if cause and cause is not error:
            raise cause from error
        return False
