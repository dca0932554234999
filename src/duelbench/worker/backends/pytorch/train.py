"""``task=train`` in PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Array
from duelbench.worker.backends.pytorch import compiling
from duelbench.worker.backends.pytorch.model import short_names
from duelbench.worker.backends.pytorch.programs import TorchProgram
from duelbench.worker.backends.pytorch.runtime import array_of
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models import training
from duelbench.worker.training import Gradients, Training

#: Token ids and their labels.
_Placed = tuple[torch.Tensor, torch.Tensor]


def autocast_for(job: Job) -> Callable[[], Any]:
    """Return what makes the context of a forward pass: autocast, if it is trained in 16 bits."""
    is_mixed = job.task_kind.trains and not job.precision.is_full
    dtype = getattr(torch, job.precision.float_dtype) if is_mixed else None
    return functools.partial(torch.autocast, job.device, dtype, enabled=is_mixed)


class Train(TorchProgram, Training):
    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model = model
        self.job = checkpoint.job
        self.input_names = tuple(checkpoint.inputs(None))
        self.autocast = autocast_for(self.job)
        self.loss = compiling.compiled(self._loss, self.job)
        self.optimizer = torch.optim.AdamW(
            model.parameters(),
            lr=training.LEARNING_RATE,
            betas=training.BETAS,
            eps=training.EPSILON,
            weight_decay=training.WEIGHT_DECAY,
        )
        self.scaler = torch.amp.GradScaler(
            self.job.device,
            init_scale=training.LOSS_SCALE,
            enabled=self.job.precision.needs_loss_scaling,
        )
        model.train()
        super().__init__(checkpoint, inputs)

    def _loss(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.model(**dict.fromkeys(self.input_names, ids))[0]
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())

    def place(self, batch: Batch) -> _Placed:
        ids = torch.from_numpy(batch["input_ids"]).to(self.model.device)
        labels = torch.from_numpy(batch["labels"]).to(self.model.device)
        return ids, labels

    def run(self, placed: _Placed) -> torch.Tensor:
        with self.autocast():
            loss = self.loss(*placed)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.detach()

    def read(self, returned: torch.Tensor) -> Array:
        return array_of(returned)

    def differentiate(self, placed: _Placed) -> tuple[torch.Tensor, Gradients]:
        self.model.eval()
        with self.autocast():
            loss = self.loss(*placed)
        self.scaler.scale(loss).backward()
        names = short_names(self.model)
        scaled_gradients = [
            (names[name], weight.grad)
            for name, weight in self.model.named_parameters()
            if weight.grad is not None
        ]
        self.optimizer.zero_grad(set_to_none=True)  # which leaves the values in that list
        self.model.train()
        if self.job.mode == "compile":
            compiling.counters().clear()  # the step itself has still to prove that it compiles
        scale = self.scaler.get_scale()
        # One at a time, so that the host never holds a copy of them all.
        return loss, ((name, array_of(grad) / scale) for name, grad in scaled_gradients)
