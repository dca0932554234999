"""One pass for each batch in PyTorch: ``task=predict``, and ``forward`` on images and audio."""

from collections.abc import Sequence
from typing import Any

import torch
from safetensors.torch import load_file

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Outputs
from duelbench.worker.backends.pytorch import compiling
from duelbench.worker.backends.pytorch.runtime import array_of
from duelbench.worker.batched import Batch, arguments_in
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models.heads import Head, Step
from duelbench.worker.predicting import Predicting


def in_dtype_of(model: Any, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(model.dtype) if tensor.is_floating_point() else tensor


def tensors_for(model: Any, batch: Batch) -> dict[str, torch.Tensor]:
    return {n: in_dtype_of(model, torch.from_numpy(a)).to(model.device) for n, a in batch.items()}


def _pooled(mode: str, hidden: torch.Tensor, mask: torch.Tensor, first: int) -> torch.Tensor:
    """``first`` is the first token that the mask keeps."""
    if mode == "cls":
        return hidden[:, first]
    if mode == "max":
        return hidden.masked_fill(mask == 0, torch.finfo(hidden.dtype).min).max(dim=1).values
    if mode == "lasttoken":
        mask = mask * (mask.cumsum(dim=1) == mask.sum(dim=1, keepdim=True))
    if mode == "weightedmean":
        mask = mask * (mask.cumsum(dim=1) + first)
    count = mask.sum(dim=1).float()
    count = count.sqrt() if mode == "mean_sqrt_len_tokens" else count
    return (hidden * (mask / count[:, None]).to(hidden.dtype)).sum(dim=1)


class _Normalize(torch.nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(vectors, dim=1)


def _layer(step: Step) -> torch.nn.Module:
    if not step.weights:
        return _Normalize()
    if step.weights.suffix == ".bin":
        stored = torch.load(step.weights, "cpu", weights_only=True)
    else:
        stored = load_file(step.weights)
    weight, bias = stored["linear.weight"], stored.get("linear.bias")
    dense = torch.nn.Linear(*weight.shape[::-1], bias=bias is not None)
    dense.weight.data = weight.float().clone()
    if bias is not None:
        dense.bias.data = bias.float().clone()
    return torch.nn.Sequential(dense, getattr(torch.nn, step.activation)())


class Headed(torch.nn.Module):
    """Tensors in the order of ``names`` in, the head's outputs out."""

    def __init__(self, model: Any, head: Head, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, tuple(names)
        self.outputs, self.poolings = head.outputs, head.poolings
        self.unpooled_tokens, self.dimensions = head.unpooled_tokens, head.dimensions
        self.steps = torch.nn.Sequential(*map(_layer, head.steps)).to(model.device, model.dtype)
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        arguments = dict(zip(self.names, tensors, strict=True))
        found = self.model(**arguments)
        if not self.poolings:
            return {name: found[name] for name in self.outputs if name in found}
        hidden, mask = found["last_hidden_state"], arguments["attention_mask"].unsqueeze(-1)
        if first := self.unpooled_tokens:
            mask = mask * (mask.cumsum(dim=1) > first)
        pooled = torch.cat([_pooled(mode, hidden, mask, first) for mode in self.poolings], dim=1)
        vectors = self.steps(pooled)
        return {"embedding": vectors[:, : self.dimensions] if self.dimensions else vectors}


class Predict(Predicting):
    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model, self.job = model, checkpoint.job
        example = arguments_in(inputs.batches[0])
        self._is_dynamic = inputs.is_data and checkpoint.has_lengths
        if self.job.options.get("dynamic") == "false" and inputs.is_uniform:
            self._is_dynamic = False
        self.headed = Headed(model, checkpoint.head, list(example))
        self.function: Any = self.headed
        if self.job.mode == "torchscript":
            self.function = compiling.traced(self.function, self.place(example), self.job)
            self.compile_calls = 2  # the first call profiles, the second optimises
        self.function = compiling.compiled(self.function, self.job, self._is_dynamic)
        super().__init__(checkpoint, inputs)

    def place(self, batch: Batch) -> tuple[torch.Tensor, ...]:
        return tuple(tensors_for(self.model, batch).values())

    def run(self, placed: Any) -> Any:
        return self.function(*placed)

    def read(self, returned: Any) -> Outputs:
        return {name: array_of(tensor) for name, tensor in returned.items()}

    def compilations(self) -> int:
        return compiling.count(self.job)

    def facts(self) -> dict[str, str]:
        is_dynamic = self._is_dynamic or self.job.options.get("dynamic") == "true"
        shapes = {"shapes": "dynamic" if is_dynamic else "fixed"}
        return compiling.facts(self.job, self.function) | (
            shapes if self.job.mode != "eager" else {}
        )
