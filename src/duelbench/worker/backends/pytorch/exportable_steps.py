"""Steps in transformers 5 that the tracing exporter gets wrong, and steps to take instead."""

import contextlib
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from unittest import mock

import torch

_LONGFORMER = "transformers.models.longformer.modeling_longformer"
_tensor_split = torch.tensor_split


@contextlib.contextmanager
def replaced() -> Iterator[None]:
    """Meanwhile, a model takes the steps that can be exported. They give the same numbers."""
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch("torch.tensor_split", _split_by_slicing))
        if _LONGFORMER in sys.modules:
            method = f"{_LONGFORMER}.LongformerSelfAttention._chunk"
            patches.enter_context(mock.patch(method, staticmethod(_overlapping_chunks)))
        yield


def _split_by_slicing(tensor: torch.Tensor, places: Any, dim: int = 0) -> Any:
    """Mamba splits at its input's length, which the exporter writes as a number of parts."""
    if not (torch.jit.is_tracing() and isinstance(places, list)):
        return _tensor_split(tensor, places, dim)
    axes_before = (slice(None),) * (dim % tensor.dim())
    bounds = pairwise([None, *places, None])
    return tuple(tensor[(*axes_before, slice(start, end))] for start, end in bounds)


def _overlapping_chunks(states: torch.Tensor, overlap: int, *_: object) -> torch.Tensor:
    """Longformer uses ``unfold``, which the exporter refuses once the input has been padded."""
    halves = states.reshape(states.size(0), -1, overlap, states.size(2))
    return torch.cat([halves[:, :-1], halves[:, 1:]], dim=2)
