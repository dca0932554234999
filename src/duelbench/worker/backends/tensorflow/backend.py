"""A checkpoint in TensorFlow."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import tf_keras

from duelbench.catalog.precisions import BFLOAT16, FLOAT16, Precision
from duelbench.catalog.tasks import FORWARD, GENERATE, PREDICT, TRAIN, Task
from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Program, Unsupported
from duelbench.worker.backends.checkpoint_backend import CheckpointBackend, ProgramClass
from duelbench.worker.backends.tensorflow import model
from duelbench.worker.backends.tensorflow.generate import Generate
from duelbench.worker.backends.tensorflow.predict import Predict
from duelbench.worker.backends.tensorflow.tensors import tensors_for
from duelbench.worker.backends.tensorflow.train import Train
from duelbench.worker.backends.tf_runtime import TensorFlowRuntime, dtypes_in
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint

_MIXES_DTYPES = "adds float32 positions to 16-bit activations, and raises"
_OVERFLOWS = "masks with a constant that float16 cannot hold"
#: What transformers' TensorFlow code cannot do, by model type and precision or task.
GAPS: Mapping[tuple[str, Precision | Task], str] = {
    ("ctrl", BFLOAT16): _MIXES_DTYPES,
    ("ctrl", FLOAT16): _MIXES_DTYPES,
    ("t5", FLOAT16): _OVERFLOWS,
    ("transfo-xl", FLOAT16): _OVERFLOWS,
    ("xlm", FLOAT16): _OVERFLOWS,
    ("transfo-xl", TRAIN): "does not tie its head to its embeddings, so it is another model",
}


class TensorFlowBackend(TensorFlowRuntime, CheckpointBackend):
    programs: ClassVar[Mapping[Task, ProgramClass]] = {
        FORWARD: Predict,
        PREDICT: Predict,
        TRAIN: Train,
        GENERATE: Generate,
    }
    can_predict = True
    can_fork = True
    _compute_dtype = ""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        tf_keras.utils.set_random_seed(job.seed % 2**32)  # NumPy takes no larger seed there
        tf_keras.mixed_precision.set_global_policy(self.policy)
        self.checkpoint = Checkpoint(job)
        self._weight_files: list[Path] = []

    @classmethod
    def import_model(cls, job: Job) -> None:
        Checkpoint(job).model_class("TF", "TensorFlow")

    def fetch(self) -> None:
        model_type = self.checkpoint.model_type
        for wanted in (self.job.precision, self.job.task_kind):
            gap = GAPS.get((model_type, wanted))
            if gap:
                raise Unsupported(f"no {wanted.name}: transformers' TensorFlow {model_type} {gap}")
        self._weight_files = model.fetch(self.checkpoint)

    def load(self) -> None:
        self.model, notes = model.build(self.checkpoint, self._weight_files, self.untimed)
        self.notes = [*self.checkpoint.notes, *notes]
        self.check_card(self.model.weights[0])

    def observe(self, inputs: Inputs) -> dict[str, str]:
        if not self._compute_dtype:
            self._compute_dtype = self._compute_dtype_on(self.checkpoint.trial(inputs))
        return {"compute_dtype": self._compute_dtype}

    def _compute_dtype_on(self, row: Batch) -> str:
        """Return the dtypes of the products in a traced call. A layer may ignore the policy."""
        if self.job.precision.is_full:
            return str(self.model.compute_dtype)
        dtypes = dtypes_in(lambda arguments: self.model(**arguments)[0], tensors_for(row))
        if self.job.precision.float_dtype not in dtypes:
            raise RuntimeError(f"dtype={self.job.dtype}, but the model multiplies in {dtypes}")
        return "+".join(dtypes)

    def make_program(self, program_class: ProgramClass, inputs: Inputs) -> Program:
        return program_class(self.model, self.checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        # transformers has no fused attention for TensorFlow.
        facts = {"version.tf_keras": tf_keras.__version__, "attention": "eager"}
        return self.checkpoint.facts() | super().facts() | facts

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        """Refuse a model whose error shows that it needs more than token ids."""
        if error is not None:
            cause = self.checkpoint.explain_first_call(error, self.model.call)
            if cause is not error:
                raise cause from error
        return False
