"""A checkpoint in PyTorch."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import torch

from duelbench.catalog.tasks import FORWARD, GENERATE, PREDICT, TRAIN, Task
from duelbench.core.abilities import declaration_of, why_unsupported
from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Program, Unsupported
from duelbench.worker.backends.checkpoint_backend import CheckpointBackend, ProgramClass
from duelbench.worker.backends.pytorch import model, quirks, saving, watching
from duelbench.worker.backends.pytorch.generate import Generate
from duelbench.worker.backends.pytorch.predict import Predict, tensors_for
from duelbench.worker.backends.pytorch.runtime import TorchRuntime
from duelbench.worker.backends.pytorch.train import Train, autocast_for
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.graphs import precision
from duelbench.worker.hand_over import WrittenModel
from duelbench.worker.process import helpers


class TorchBackend(TorchRuntime, CheckpointBackend):
    programs: ClassVar[Mapping[Task, ProgramClass]] = {
        FORWARD: Predict,
        PREDICT: Predict,
        TRAIN: Train,
        GENERATE: Generate,
    }
    can_predict = True
    can_fork = True
    _structure_as_loaded: list[object] | None = None
    _observed_facts: dict[str, str] | None = None

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.checkpoint = Checkpoint(job)
        self._spare_torchao(self.checkpoint)

    @classmethod
    def import_model(cls, job: Job) -> None:
        checkpoint = Checkpoint(job)
        cls._spare_torchao(checkpoint)
        if not checkpoint.quantization:
            checkpoint.model_class("", "PyTorch")

    @classmethod
    def _spare_torchao(cls, checkpoint: Checkpoint) -> None:
        """Keep transformers from importing torchao, unless it may be needed.

        A subclass, or a quantised checkpoint, may load through it.
        """
        if cls is TorchBackend and not checkpoint.quantization:
            quirks.import_without_torchao()

    def fetch(self) -> None:
        # A subclass is declared by its own YAML, but has the limits of PyTorch all the same.
        as_built_in = replace(self.job, backend=f"{__package__}.{TorchBackend.__name__}")
        reason = why_unsupported(as_built_in, as_built_in)
        if reason:
            raise Unsupported(reason)
        if self.quantizer:
            self.checkpoint.refuse_quantized(f"dtype={self.job.dtype}")
        super().fetch()
        model.fetch(self.checkpoint)

    def load(self) -> None:
        built, notes = model.build(self.checkpoint, self.untimed)
        self.model = built.to(self.device)
        self.notes = [*self.checkpoint.notes, *notes]
        self.quantize()

    def observe(self, inputs: Inputs) -> dict[str, str]:
        if self._observed_facts is None:
            self._structure_as_loaded = watching.structure_of(self.model)
            row = tensors_for(self.model, self.checkpoint.trial(inputs))
            facts = self._precision_facts(row)
            if self.job.task_kind.generates and "input_ids" in row:
                self._refuse_without_cache(row)
            self._observed_facts = facts
            self.notes += precision.notes_on(facts, self.job)
        return self._observed_facts

    def _precision_facts(self, row: dict[str, torch.Tensor]) -> dict[str, str]:
        """Call the model on one row, and return tags on what it really multiplies in."""
        job = self.job
        autocast = autocast_for(job)
        try:
            with autocast():
                products = watching.work_of(self.model, row).products
        except Exception as error:
            raise self.checkpoint.explain_first_call(error, self.model.forward)  # noqa: B904
        dtypes = precision.dtypes_of(products)
        may_differ = self.checkpoint.quantization or job.is_lossy
        if job.dtype not in dtypes and not may_differ:
            raise RuntimeError(f"dtype={job.dtype}, but the model multiplies in {'+'.join(dtypes)}")
        return precision.facts_of(products, job)

    def _refuse_without_cache(self, row: dict[str, torch.Tensor]) -> None:
        two_tokens = self.checkpoint.greedy(2)
        self.model.generation_config = two_tokens
        growing_input = "decoder_input_ids" if "decoder_input_ids" in row else "input_ids"
        if not watching.uses_cache(self.model, row["input_ids"], two_tokens, growing_input):
            raise Unsupported(f"{self.checkpoint.model_type} has no KV cache to generate with")

    def make_program(self, program_class: ProgramClass, inputs: Inputs) -> Program:
        return program_class(self.model, self.checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        attention = {"attention": str(self.model.config._attn_implementation)}
        return self.checkpoint.facts() | super().facts() | attention

    def write_model(self, program: Predict | Generate, folder: Path) -> WrittenModel:
        """Write the files that a handed-over script runs."""
        packages = ["torch"]
        extra_package = declaration_of(self.job).precisions[self.job.precision].package
        if extra_package:
            packages.append(extra_package)
        script = saving.write_model(program, self.checkpoint, folder)
        return WrittenModel(script, helpers.versions_of(self.job, packages))

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        """Refuse a trace of a model whose work depends on the token ids."""
        was_traced = self.job.mode == "torchscript" and self._observed_facts is not None
        # Other inputs differ in more than their ids, so comparing their work would show nothing.
        if not was_traced or timed.token_ids is None:
            return False
        if watching.depends_on_ids(self.model, self._arguments(timed), self._arguments(checked)):
            raise Unsupported(
                f"TorchScript's trace of {self.checkpoint.model_type} holds for one input "
                f"only: {watching.FIXED_ROUTING}; use accelerator=compile or none"
            )
        return False

    def _arguments(self, inputs: Inputs) -> dict[str, torch.Tensor]:
        return self.checkpoint.inputs(torch.from_numpy(inputs.token_ids).to(self.device))

    def is_as_loaded(self) -> bool:
        if self._structure_as_loaded is None:
            return True
        return self._structure_as_loaded == watching.structure_of(self.model)

    def explain(self, error: Exception) -> Exception:
        attention = self.job.options.get("attention")
        if attention and "does not support an attention impl" in str(error):
            model_type = self.checkpoint.model_type
            return Unsupported(f"transformers' {model_type} has no options.attention={attention}")
        return super().explain(error)
