"""The three tasks in PyTorch, each for one shape."""

import copy
from typing import Any

import torch

from duelbench.catalog.heads import COMPARED
from duelbench.protocol.job import Job
from duelbench.worker import digest, seeded
from duelbench.worker.backend import Array, Outputs, Program
from duelbench.worker.backends.pytorch import compiling
from duelbench.worker.backends.pytorch.model import short_name
from duelbench.worker.backends.pytorch.runtime import array_of
from duelbench.worker.checkpoint import Checkpoint, tensors_of
from duelbench.worker.models import training


def autocast(job: Job) -> Any:
    mixed = job.task == "train" and job.dtype != "float32"
    return torch.autocast(job.device, getattr(torch, job.dtype) if mixed else None, enabled=mixed)


class Headless(torch.nn.Module):
    """Token ids in, plain tensors out: the form that tracers and exporters take."""

    def __init__(self, model: Any, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.model = model
        self.names = tuple(checkpoint.inputs(None))

    def forward(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        return tensors_of(self.model(**dict.fromkeys(self.names, ids)), torch.Tensor)


class TorchProgram(Program):
    function: Any = None

    def __init__(self, model: Any, checkpoint: Checkpoint, ids: Array, new_tokens: int | None):
        self.model, self.checkpoint, self.job = model, checkpoint, checkpoint.job
        self.new_tokens = new_tokens
        self.ids = self.tensor(ids)
        self.build(ids)

    def build(self, ids: Array) -> None:
        raise NotImplementedError

    def tensor(self, ids: Array) -> torch.Tensor:
        return torch.from_numpy(ids).to(self.model.device)

    def compiled(self, function: Any) -> Any:
        return compiling.compiled(function, self.job)

    def compilations(self) -> int:
        return compiling.count(self.job)

    def facts(self) -> dict[str, str]:
        return compiling.facts(self.job, self.function)


class Forward(TorchProgram):
    def build(self, ids: Array) -> None:
        self.function = Headless(self.model, self.checkpoint).eval()
        if self.job.mode == "torchscript":
            self.function = compiling.traced(self.function, self.ids, self.job)
            self.compile_calls = 2  # the first call profiles, the second optimises
        self.function = self.compiled(self.function)
        self.inputs = self.checkpoint.inputs(self.ids)

    def call(self) -> object:
        if self.job.mode == "eager":  # the wrapper that tracers need is 2% of a 1 ms call
            return self.model(**self.inputs)
        return self.function(self.ids)

    def outputs(self, ids: Array) -> Outputs:
        tensors = self.function(self.tensor(ids))
        return {name: array_of(tensors[name]) for name in COMPARED if name in tensors}


class Train(TorchProgram):
    changes_weights = True
    compile_calls = 2  # the first step also creates the optimiser's state

    def build(self, ids: Array) -> None:
        self.labels = self.tensor(seeded.labels(ids, self.checkpoint.kind))
        self.input_names = tuple(self.checkpoint.inputs(None))
        self.loss = self.compiled(self._loss)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(),
            lr=training.LEARNING_RATE,
            betas=training.BETAS,
            eps=training.EPSILON,
            weight_decay=training.WEIGHT_DECAY,
        )
        self.scaler = torch.amp.GradScaler(
            self.job.device, init_scale=training.LOSS_SCALE, enabled=self.job.dtype == "float16"
        )
        self.model.train()

    def _loss(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.model(**dict.fromkeys(self.input_names, ids))[0]
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())

    def call(self) -> object:
        with autocast(self.job):
            loss = self.loss(self.ids, self.labels)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.detach()

    def outputs(self, ids: Array) -> Outputs:
        labels = seeded.labels(ids, self.checkpoint.kind)
        self.model.eval()
        with autocast(self.job):
            loss = self.loss(self.tensor(ids), self.tensor(labels))
        self.scaler.scale(loss).backward()
        gradients = digest.gradients(
            (short_name(self.model, name), array_of(weight.grad))
            for name, weight in self.model.named_parameters()
            if weight.grad is not None
        )
        self.optimizer.zero_grad()
        self.model.train()
        if self.job.mode == "compile":
            compiling.counters().clear()  # the step itself has still to prove that it compiles
        return {"loss": array_of(loss), "gradients": gradients / self.scaler.get_scale()}


class Generate(TorchProgram):
    def build(self, ids: Array) -> None:
        assert self.new_tokens is not None
        self.mask = torch.ones_like(self.ids)
        self.whole, first = self.checkpoint.greedy(self.new_tokens), self.checkpoint.greedy(1)
        self.model.generation_config = self.checkpoint.greedy(self.new_tokens)
        self.first_token = lambda: self._generate(self.ids, first)
        self.forward = self.compiled(type(self.model).forward.__get__(self.model))
        if self.job.mode == "compile":
            self.compile_calls = 2  # the first call also allocates the cache
        if self.job.mode == "compile" and self.model._supports_default_dynamic_cache():
            # A growing cache would be a new shape, and a new compilation, at every step.
            for settings in (self.whole, first):
                settings.cache_implementation, settings.disable_compile = "static", True
            vars(self.model).pop("_cache", None)  # the last shape's, which may be longer

    def _generate(self, ids: torch.Tensor, settings: Any) -> Any:
        self.model.forward = self.forward
        try:
            return self.model.generate(ids, attention_mask=self.mask, generation_config=settings)
        finally:
            del self.model.forward

    def call(self) -> object:
        return self._generate(self.ids, self.whole)

    def outputs(self, ids: Array) -> Outputs:
        """The logits are those of the timed code: compiled if it is, and with its cache."""
        settings = copy.copy(self.whole)
        settings.output_logits = settings.return_dict_in_generate = True
        found = self._generate(self.tensor(ids), settings)
        steps = self.checkpoint.steps_in(found.sequences.shape[1], ids.shape[1], self.new_tokens)
        logits = (array_of(torch.stack([s[row] for s in found.logits])) for row in range(len(ids)))
        return digest.generation(found.sequences[:, -steps:].cpu().numpy(), logits)
