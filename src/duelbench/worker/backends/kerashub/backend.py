"""A checkpoint in KerasHub, whatever Keras computes with."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import keras
import keras_hub
import numpy as np

from duelbench.catalog.tasks import FORWARD, GENERATE, Task, TaskHead
from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Program, Unsupported
from duelbench.worker.backends.checkpoint_backend import CheckpointBackend, ProgramClass
from duelbench.worker.backends.compiler import Compiler
from duelbench.worker.backends.kerashub import model
from duelbench.worker.backends.kerashub.families import family_of
from duelbench.worker.backends.kerashub.forward import Forward
from duelbench.worker.backends.kerashub.generate import Generate
from duelbench.worker.backends.kerashub.weights import Loader
from duelbench.worker.batched import arguments_in
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models import archives


class KerasHubBackend(CheckpointBackend):
    """A subclass adds the framework beneath Keras: its threads, its device and its compiler."""

    programs: ClassVar[Mapping[Task, ProgramClass]] = {FORWARD: Forward, GENERATE: Generate}
    #: As ``framework=`` names it.
    name: str
    model: Any
    _compute_dtype = ""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.checkpoint = Checkpoint(job)
        self.config = self.checkpoint.config.to_dict()
        self._has_head = job.task_kind.head is TaskHead.LANGUAGE_MODEL
        if not self._has_head:  # so that nothing builds an untied one, or refuses it
            self.config["tie_word_embeddings"] = True
        self._weight_files: list[Path] = []

    @classmethod
    def import_model(cls, job: Job) -> None:
        Checkpoint(job)

    @abstractmethod
    def new_compiler(self) -> Compiler:
        """Return a compiler for one program of the loaded model."""

    @abstractmethod
    def dtypes_in(self, function: Callable[[Any], Any], arrays: Any) -> list[str]:
        """Trace a call, and return the dtypes of its matrix products."""

    def fetch(self) -> None:
        job = self.job
        checkpoint = self.checkpoint
        self.family = family_of(self.config, self.name)
        if job.task_kind.generates and not self.family.causal_lm:
            raise Unsupported(f"{checkpoint.model_type} is an encoder, and cannot generate")
        if job.trust_remote_code and self.config.get("auto_map"):
            raise Unsupported(f"{job.source} has code of its own, which KerasHub would not run")
        checkpoint.refuse_quantized("KerasHub")
        model.activation_of(self.family, self.config)  # refuses an unknown one, before a download
        self._weight_files = archives.fetch(checkpoint)

    def load(self) -> None:
        family = self.family
        self.backbone = model.backbone_of(family, self.config, self.job)
        with archives.opened(self._weight_files, family.prefix) as stored:
            loader = Loader(family, self.config, stored, self.job.seed, self.untimed)
            loader.fill(self.backbone)
        self.notes = list(self.checkpoint.notes)
        if self._weight_files:
            self.notes += self.checkpoint.notes_on(loader.missing, loader.unused)
        self.model = model.with_head(family, self.backbone) if self._has_head else self.backbone

    def observe(self, inputs: Inputs) -> dict[str, str]:
        if not self._compute_dtype:
            self._compute_dtype = self._compute_dtype_on(inputs)
        return {"compute_dtype": self._compute_dtype}

    def _compute_dtype_on(self, inputs: Inputs) -> str:
        if self.job.precision.is_full:
            return str(self.backbone.compute_dtype)
        row = model.backbone_arguments(self.family, arguments_in(inputs.first_row))
        dtypes = self.dtypes_in(lambda arguments: model.forward(self.backbone, arguments), row)
        if self.job.precision.float_dtype not in dtypes:
            raise RuntimeError(f"dtype={self.job.dtype}, but the model multiplies in {dtypes}")
        return "+".join(dtypes)

    def make_program(self, program_class: ProgramClass, inputs: Inputs) -> Program:
        return program_class(self.model, self.family, self.new_compiler(), self.checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        return self.checkpoint.facts() | {
            "version.keras": keras.__version__,
            "version.keras_hub": keras_hub.__version__,
            "parameters": str(self.model.count_params()),
            "model_class": type(self.model).__name__,
        }

    def model_bytes(self) -> int:
        weights = self.model.weights
        return sum(math.prod(weight.shape) * np.dtype(weight.dtype).itemsize for weight in weights)
