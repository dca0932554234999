"""A checkpoint in PyTorch."""

from pathlib import Path
from typing import Any

import torch

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Architecture, Array, Program, Unsupported
from duelbench.worker.backends.pytorch import (
    generate,
    int8,
    model,
    predict,
    programs,
    quirks,
    saving,
    watching,
)
from duelbench.worker.backends.pytorch.runtime import TorchRuntime
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.graphs import precision

_PROGRAMS: dict[str, type[programs.TorchProgram]] = {
    "forward": programs.Forward,
    "train": programs.Train,
    "generate": programs.Generate,
}


class TorchBackend(TorchRuntime):
    can_predict = can_fork = True
    _structure: list[object] | None = None
    _observed: dict[str, str] | None = None

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.checkpoint = Checkpoint(job)
        self._int8_facts: dict[str, str] = {}
        self._spare_torchao(self.checkpoint)

    @classmethod
    def import_model(cls, job: Job) -> None:
        cls._spare_torchao(checkpoint := Checkpoint(job))
        if not checkpoint.quantization:
            checkpoint.model_class("", "PyTorch")

    @classmethod
    def _spare_torchao(cls, checkpoint: Checkpoint) -> None:
        """A subclass, or a quantised checkpoint, may load through it."""
        if cls is TorchBackend and not checkpoint.quantization:
            quirks.import_without_torchao()

    def architecture(self) -> Architecture:
        return self.checkpoint.architecture()

    def fetch(self) -> None:
        if self.job.mode == "torchscript" and self.job.task not in ("forward", "predict"):
            raise Unsupported(f"a TorchScript trace cannot hold task={self.job.task}")
        if self.job.dtype == "int8":
            self.checkpoint.refuse_quantized("dtype=int8")
        super().fetch()
        model.fetch(self.checkpoint)

    def load(self) -> None:
        built, notes = model.build(self.checkpoint, self.untimed)
        self.model, self.notes = built.to(self.device), [*self.checkpoint.notes, *notes]
        if self.job.dtype == "int8":
            self._int8_facts, advice = int8.quantize(self.model, self.job)
            self.notes += advice

    def observe(self, inputs: Inputs) -> dict[str, str]:
        if self._observed is None:
            self._structure = watching.structure_of(self.model)
            self._observed = self._try_on(self._trial(inputs))
            self.notes += precision.notes_on(self._observed, self.job)
        return self._observed

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return _PROGRAMS[self.job.task](self.model, self.checkpoint, ids, new_tokens)

    def prepare_inputs(self, inputs: Inputs) -> Program:
        if not self.checkpoint.needs_batches(inputs):
            return super().prepare_inputs(inputs)
        kind = generate.Generate if self.job.task == "generate" else predict.Predict
        return kind(self.model, self.checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        attention = {"attention": str(self.model.config._attn_implementation)}
        return self.checkpoint.facts() | super().facts() | attention | self._int8_facts

    def write_model(self, program: Any, folder: Path) -> tuple[dict[str, Any], list[str]]:
        """What its script has to know, and the packages that it needs."""
        packages = ["torch", *["torchao"] * (self.job.dtype == "int8")]
        return saving.write_model(program, self.checkpoint, folder), packages

    def _trial(self, inputs: Inputs) -> dict[str, torch.Tensor]:
        return predict.tensors_for(self.model, self.checkpoint.trial(inputs))

    def _try_on(self, row: dict[str, torch.Tensor]) -> dict[str, str]:
        """Refuse what it cannot do, and return tags on what it really multiplies in."""
        checkpoint, job = self.checkpoint, self.job
        try:
            with programs.autocast(job):
                products = watching.work_of(self.model, row).products
        except Exception as error:
            raise checkpoint.explain_first_call(error, self.model.forward)  # noqa: B904
        seen = precision.dtypes_of(products)
        if job.dtype not in seen and not (checkpoint.quantization or job.is_lossy):
            raise RuntimeError(f"dtype={job.dtype}, but the model multiplies in {'+'.join(seen)}")
        if job.task == "generate" and "input_ids" in row:
            self.model.generation_config = two_tokens = checkpoint.greedy(2)
            if not watching.uses_cache(self.model, row["input_ids"], two_tokens, [*row][-1]):
                raise Unsupported(f"{checkpoint.model_type} has no KV cache to generate with")
        return precision.facts_of(products, job)

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        if self.job.mode == "torchscript" and self._observed is not None:
            if timed.token_ids is None:  # its batches differ in more than their ids
                return False
            inputs = (self.checkpoint.inputs(self._tensor(i.token_ids)) for i in (timed, checked))
            if watching.depends_on_ids(self.model, *inputs):
                raise Unsupported(
                    f"TorchScript's trace of {self.checkpoint.model_type} holds for one input "
                    f"only: {watching.FIXED_ROUTING}; use accelerator=compile or none"
                )
        return False

    def is_as_loaded(self) -> bool:
        return self._structure in (None, watching.structure_of(self.model))

    def _tensor(self, ids: Array | None) -> torch.Tensor:
        return torch.from_numpy(ids).to(self.device)

    def explain(self, error: Exception) -> Exception:
        if "attention" in self.job.options and "does not support an attention impl" in str(error):
            kind, attention = self.checkpoint.model_type, self.job.options["attention"]
            return Unsupported(f"transformers' {kind} has no options.attention={attention}")
        return super().explain(error)
