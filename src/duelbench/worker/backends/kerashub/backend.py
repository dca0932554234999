"""A checkpoint in KerasHub, whatever Keras computes with."""

import math
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import keras_hub
import numpy as np

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Architecture, Array, Backend, Program, Unsupported
from duelbench.worker.backends.kerashub import model
from duelbench.worker.backends.kerashub.families import family_of
from duelbench.worker.backends.kerashub.forward import Forward
from duelbench.worker.backends.kerashub.generate import Generate
from duelbench.worker.backends.kerashub.weights import Loader
from duelbench.worker.batched import arguments_in
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models import archives


class KerasHubBackend(Backend):
    """A subclass sets threads and device before this constructor runs, and compiles."""

    #: As ``framework=`` names it.
    name: str
    #: The programs, each with the subclass's way of compiling mixed in.
    forward: type[Forward]
    generate: type[Generate]
    model: Any
    _compute_dtype = ""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.checkpoint = Checkpoint(job)
        # Only generation has a head, so that nothing else asks whether it is tied.
        headless = {} if job.task == "generate" else {"tie_word_embeddings": True}
        self.config = self.checkpoint.config.to_dict() | headless
        self._files: list[Path] = []

    @classmethod
    def import_model(cls, job: Job) -> None:
        Checkpoint(job)

    @abstractmethod
    def dtypes_in(self, function: Callable[[Any], Any], arrays: Any) -> list[str]:
        """Of the matrix products in a traced call."""

    def architecture(self) -> Architecture:
        return self.checkpoint.architecture()

    def fetch(self) -> None:
        job, checkpoint = self.job, self.checkpoint
        if job.task not in ("forward", "generate"):
            raise Unsupported(
                f"framework={self.name} runs task=forward and task=generate, not task={job.task}"
            )
        self.family = family_of(self.config, self.name)
        if job.task == "generate" and not self.family.causal_lm:
            raise Unsupported(f"{checkpoint.model_type} is an encoder, and cannot generate")
        if job.trust_remote_code and self.config.get("auto_map"):
            raise Unsupported(f"{job.source} has code of its own, which KerasHub would not run")
        checkpoint.refuse_quantized("KerasHub")
        model.activation_of(self.family, self.config)
        self._files = archives.fetch(checkpoint)

    def load(self) -> None:
        family, job = self.family, self.job
        self.backbone = model.backbone_of(family, self.config, job)
        with archives.opened(self._files, family.prefix) as stored:
            loader = Loader(family, self.config, stored, job.seed, self.untimed)
            loader.fill(self.backbone)
        notes = self.checkpoint.notes_on(loader.missing, loader.unused) if self._files else []
        self.notes = [*self.checkpoint.notes, *notes]
        is_headless = job.task == "forward"
        self.model = self.backbone if is_headless else model.with_head(family, self.backbone)

    def observe(self, inputs: Inputs) -> dict[str, str]:
        self._compute_dtype = self._compute_dtype or self._dtypes_for(inputs)
        return {"compute_dtype": self._compute_dtype}

    def _dtypes_for(self, inputs: Inputs) -> str:
        if self.job.dtype == "float32":
            return str(self.backbone.compute_dtype)
        row = model.arguments_for(self.family, arguments_in(inputs.first_row))
        dtypes = self.dtypes_in(lambda given: model.forward(self.backbone, given), row)
        if self.job.dtype not in dtypes:
            raise RuntimeError(f"dtype={self.job.dtype}, but the model multiplies in {dtypes}")
        return "+".join(dtypes)

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return self._program(Inputs(({"input_ids": ids},), len(ids), new_tokens))

    def prepare_inputs(self, inputs: Inputs) -> Program:
        needs_batches = self.checkpoint.needs_batches(inputs)
        return self._program(inputs) if needs_batches else super().prepare_inputs(inputs)

    def _program(self, inputs: Inputs) -> Program:
        kind = self.generate if self.job.task == "generate" else self.forward
        return kind(self.model, self.family, self.checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        return self.checkpoint.facts() | {
            "version.keras": keras.__version__,
            "version.keras_hub": keras_hub.__version__,
            "parameters": str(self.model.count_params()),
            "model_class": type(self.model).__name__,
        }

    def model_bytes(self) -> int:
        return sum(math.prod(w.shape) * np.dtype(w.dtype).itemsize for w in self.model.weights)
