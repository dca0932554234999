"""``task=forward`` and ``task=predict`` in PyTorch: one pass for each batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Outputs
from duelbench.worker.backends.pytorch import compiling
from duelbench.worker.backends.pytorch.programs import Headless, TorchProgram
from duelbench.worker.backends.pytorch.runtime import array_of
from duelbench.worker.batched import Batch, arguments_in
from duelbench.worker.checkpoint import Checkpoint, tensors_of
from duelbench.worker.models.heads import Head, Step
from duelbench.worker.predicting import Predicting


def in_dtype_of(model: Any, tensor: torch.Tensor) -> torch.Tensor:
    """Convert a tensor of floats to the model's dtype. Integers stay as they are."""
    return tensor.to(model.dtype) if tensor.is_floating_point() else tensor


def tensors_for(model: Any, batch: Batch) -> dict[str, torch.Tensor]:
    """Return the batch on the model's device, with floats in the model's dtype."""
    return {
        name: in_dtype_of(model, torch.from_numpy(array)).to(model.device)
        for name, array in batch.items()
    }


def _pooled(mode: str, hidden: torch.Tensor, mask: torch.Tensor, first_kept: int) -> torch.Tensor:
    """Return one vector for each row, by one of sentence-transformers' pooling modes.

    ``first_kept`` is the first token that the mask keeps.
    """
    if mode == "cls":
        return hidden[:, first_kept]
    if mode == "max":
        return hidden.masked_fill(mask == 0, torch.finfo(hidden.dtype).min).max(dim=1).values
    weights = mask
    if mode == "lasttoken":
        is_last = mask.cumsum(dim=1) == mask.sum(dim=1, keepdim=True)
        weights = mask * is_last
    if mode == "weightedmean":
        weights = mask * (mask.cumsum(dim=1) + first_kept)
    divisor = weights.sum(dim=1).float()
    if mode == "mean_sqrt_len_tokens":
        divisor = divisor.sqrt()
    return (hidden * (weights / divisor[:, None]).to(hidden.dtype)).sum(dim=1)


class _Normalize(torch.nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(vectors, dim=1)


def _layer_of(step: Step) -> torch.nn.Module:
    """Build one of the layers that follow an embedder's pooling."""
    if not step.weights:
        return _Normalize()
    if step.weights.suffix == ".bin":
        stored = torch.load(step.weights, "cpu", weights_only=True)
    else:
        stored = load_file(step.weights)
    weight = stored["linear.weight"]
    bias = stored.get("linear.bias")
    out_features, in_features = weight.shape
    dense = torch.nn.Linear(in_features, out_features, bias=bias is not None)
    dense.weight.data = weight.float().clone()
    if bias is not None:
        dense.bias.data = bias.float().clone()
    return torch.nn.Sequential(dense, getattr(torch.nn, step.activation)())


class Headed(torch.nn.Module):
    """Tensors in the order of ``names`` in, the head's outputs out."""

    def __init__(self, model: Any, head: Head, names: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.names = tuple(names)
        self.outputs = head.outputs
        self.poolings = head.poolings
        self.unpooled_tokens = head.unpooled_tokens
        self.dimensions = head.dimensions
        self.steps = torch.nn.Sequential(*map(_layer_of, head.steps)).to(model.device, model.dtype)
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        arguments = dict(zip(self.names, tensors, strict=True))
        returned = self.model(**arguments)
        if not self.poolings:
            return {name: returned[name] for name in self.outputs if name in returned}
        hidden = returned["last_hidden_state"]
        mask = arguments["attention_mask"].unsqueeze(-1)
        first_kept = self.unpooled_tokens
        if first_kept:
            is_after_prompt = mask.cumsum(dim=1) > first_kept
            mask = mask * is_after_prompt
        pooled = [_pooled(mode, hidden, mask, first_kept) for mode in self.poolings]
        vectors = self.steps(torch.cat(pooled, dim=1))
        return {"embedding": vectors[:, : self.dimensions] if self.dimensions else vectors}


class _Placed(NamedTuple):
    in_order: tuple[torch.Tensor, ...]  # as ``function`` takes them
    by_name: dict[str, torch.Tensor]  # as the model itself takes them


class Predict(TorchProgram, Predicting):
    """``function`` is the model in a wrapper, traced or compiled. Bare token ids get no mask."""

    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model = model
        self.job = checkpoint.job
        self._checkpoint = checkpoint
        self._takes_bare_ids = not checkpoint.needs_batches(inputs)
        self._has_varying_lengths = self._lengths_vary(inputs)
        example = arguments_in(inputs.batches[0])
        if self._takes_bare_ids:
            self.wrapper = Headless(model, checkpoint).eval()
        else:
            self.wrapper = Headed(model, checkpoint.head, list(example))
        # Around bare ids only tracers need the wrapper, and it is 2% of an eager call of 1 ms.
        is_needless = self._takes_bare_ids and self.job.mode == "eager"
        self._needless_wrapper = self.wrapper if is_needless else None
        self.function: Any = self.wrapper
        if self.job.mode == "torchscript":
            self.function = compiling.traced(self.function, self.place(example).in_order, self.job)
            self.compile_calls = compiling.CALLS_OF_A_NEW_TRACE
        self.function = compiling.compiled(self.function, self.job, self._has_varying_lengths)
        super().__init__(checkpoint, inputs)

    def _lengths_vary(self, inputs: Inputs) -> bool:
        """Return whether the compiler has to take any length."""
        if inputs.is_uniform and self.job.options.get("dynamic") == "false":
            return False
        return inputs.is_data and self._checkpoint.has_lengths

    def place(self, batch: Batch) -> _Placed:
        if self._takes_bare_ids:
            ids = torch.from_numpy(batch["input_ids"]).to(self.model.device)
            return _Placed((ids,), self._checkpoint.inputs(ids))
        tensors = tensors_for(self.model, batch)
        return _Placed(tuple(tensors.values()), tensors)

    def run(self, placed: _Placed) -> Any:
        if self.function is self._needless_wrapper:  # unless a subclass has replaced it
            return self.model(**placed.by_name)
        return self.function(*placed.in_order)

    def read(self, returned: Any) -> Outputs:
        tensors = tensors_of(returned, torch.Tensor)
        names = self._checkpoint.head.outputs
        return {name: array_of(tensors[name]) for name in names if name in tensors}

    def facts(self) -> dict[str, str]:
        facts = compiling.facts(self.job, self.function)
        if self.job.mode != "eager" and not self._takes_bare_ids:
            is_dynamic = self._has_varying_lengths or self.job.options.get("dynamic") == "true"
            facts["shapes"] = "dynamic" if is_dynamic else "fixed"
        return facts
