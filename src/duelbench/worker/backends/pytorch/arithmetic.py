"""Count the arithmetic of a model's matrix products, and the weights that they read."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from duelbench.core.inputs import Inputs
from duelbench.protocol.replies import Arithmetic
from duelbench.worker.backend import Call
from duelbench.worker.backends.pytorch.watching import Watcher
from duelbench.worker.batched import typical_calls

_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
#: The gradients of a product are two products of its size.
_BACKWARD_OVER_FORWARD = 2


def count(backend: Any, inputs: Inputs, batches: int) -> Arithmetic:
    """Count the work of the batches that a profile covers, in a loaded, eager backend."""
    backend.observe(inputs)
    program = backend.prepare_inputs(inputs)
    return _arithmetic_of(backend.model, [*typical_calls(program, inputs, batches).values()])


def _arithmetic_of(model: Any, calls: Sequence[Call]) -> Arithmetic:
    """Make these eager calls of the model, and return the counts for their mean."""
    counter = _Counter(model)
    # PyTorch's fused Transformer layers and its LSTM would hide their products.
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    had_onednn = torch.backends.mkldnn.enabled
    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.mkldnn.enabled = False
    try:
        with counter:
            for call in calls:
                call()
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
        torch.backends.mkldnn.enabled = had_onednn
    return {
        "flops": counter.flops / len(calls),
        "weights_read": counter.weights_read / len(calls),
        "weights": sum(counter.weights.values()),
    }


class _Counter(Watcher):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self._storages = {_storage_of(weight) for weight in model.parameters()}
        self.flops = 0
        #: A weight counts each time that a product reads it.
        self.weights_read = 0
        #: The size of each tensor of weights that a product has read, by its address.
        self.weights: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operator = getattr(func, "overloadpacket", None)
        if operator is not None and operator not in flop_registry:
            with self:  # under ``inference_mode``, a linear layer arrives whole
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        if operator in flop_registry:
            self.flops += flop_registry[operator](*args, **kwargs, out_val=result)
            self._note_weights(args)
        elif operator is not None:
            self.flops += _flops_that_pytorch_omits(operator.__name__, args, result)
        return result

    def _note_weights(self, arguments: Sequence[Any]) -> None:
        for argument in arguments:
            is_matrix = isinstance(argument, torch.Tensor) and argument.dim() > 1
            if is_matrix and _storage_of(argument) in self._storages:
                # Along an axis without a stride, the same weights are only repeated.
                axes = zip(argument.shape, argument.stride(), strict=True)
                count = math.prod(length for length, stride in axes if stride)
                self.weights_read += count
                self.weights[argument.data_ptr()] = count


def _storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _flops_that_pytorch_omits(name: str, arguments: Sequence[Any], result: Any) -> int:
    """Return the count for a product that PyTorch's own counter takes as 0."""
    if name == _ATTENTION:
        return _flops_of_attention(*arguments[:3])
    if name == f"{_ATTENTION}_backward":
        return _BACKWARD_OVER_FORWARD * _flops_of_attention(*arguments[1:4])
    if name in ("_grouped_mm", "mv"):
        return int(2 * result.numel() * arguments[0].shape[-1])
    return 0


def _flops_of_attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> int:
    """Count the scores of every query with every key, masked or not, and their weighted sum."""
    scores = math.prod(query.shape[:-1]) * key.shape[-2]
    return int(2 * scores * (query.shape[-1] + value.shape[-1]))
