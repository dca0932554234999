"""Places where transformers' PyTorch models need help, each with its reason."""

import contextlib
import importlib
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import transformers

_BEFORE_5 = int(transformers.__version__.split(".")[0]) < 5


def no_init_weights() -> Any:
    """Skip the library's own initialisation, which is slow and is overwritten anyway."""
    home = "transformers.modeling_utils" if _BEFORE_5 else "transformers.initialization"
    return importlib.import_module(home).no_init_weights()


def import_without_torchao() -> None:
    """transformers imports it wherever it is installed, which would add to every peak."""
    with mock.patch("transformers.utils.is_torchao_available", return_value=False):
        importlib.import_module("transformers.quantizers")


def mend(model: Any, dtype: torch.dtype) -> None:
    if model.config.model_type == "transfo-xl":
        _mend_transformer_xl(model.base_model)
    if model.config.model_type in ("transfo-xl", "xlnet"):
        model.to(dtype)  # they create some weights as float32, whatever is asked for
    if model.config.model_type == "ctrl":
        # Not registered as a buffer, so it stays float32 and promotes the activations.
        model.base_model.pos_encoding = model.base_model.pos_encoding.to(dtype)


def _mend_transformer_xl(model: Any) -> None:
    """Its forward pass calls ``type_as(dtype=...)``, which no PyTorch release accepts.

    The call is corrected in the method's source. A wrapper around ``Tensor.type_as`` would
    slow every call, and ``torch.compile`` could not follow it.
    """
    owner = type(model)
    if getattr(owner, "_mended", False):
        return
    source = textwrap.dedent(inspect.getsource(inspect.unwrap(owner.forward)))
    source = re.sub(r"\.type_as\(\s*dtype=", ".to(dtype=", source[source.index("def forward") :])
    defined: dict[str, Any] = {}
    exec(source, vars(sys.modules[owner.__module__]), defined)
    owner.forward, owner._mended = defined["forward"], True


def _mask_by_broadcasting(
    batch_size: int,
    cache_position: torch.Tensor,
    kv_length: int,
    kv_offset: int,
    mask_function: Callable[..., torch.Tensor],
    attention_mask: torch.Tensor | None = None,
    **_unused: Any,
) -> torch.Tensor:
    """Build the mask of any layer, by calling its own rule once on all positions."""
    device = cache_position.device
    keys = torch.arange(kv_length, device=device) + kv_offset
    rows = torch.arange(batch_size, device=device).view(-1, 1, 1, 1)
    queries, head = cache_position.view(1, 1, -1, 1), keys.new_zeros(())
    mask = mask_function(rows, head, queries, keys.view(1, 1, 1, -1)).expand(batch_size, -1, -1, -1)
    return mask if attention_mask is None else mask & attention_mask[:, None, None, :].bool()


@contextlib.contextmanager
def traceable_masks() -> Iterator[None]:
    """transformers 4 builds causal masks with ``vmap``, which a tracer cannot record."""
    if not _BEFORE_5:
        yield
        return
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as masks

    masks["sdpa"] = _mask_by_broadcasting
    try:  # eager attention's mask is made from that one, which it calls by name
        with mock.patch("transformers.masking_utils.sdpa_mask", _mask_by_broadcasting):
            yield
    finally:
        del masks["sdpa"]


def exportable_masks() -> contextlib.AbstractContextManager[object]:
    """transformers 5 looks for packed sequences with ``diff``, which the ONNX exporter lacks.

    A row is always one sequence here, so the search gets the answer it has in an eager call.
    """
    if _BEFORE_5:
        return traceable_masks()
    return mock.patch("transformers.masking_utils.find_packed_sequence_indices", return_value=None)


def without_head(model: Any) -> Any:
    """Of one half of an encoder-decoder. BART's decoder sits in a wrapper that hides its inputs."""
    base = model.base_model
    return base.decoder if type(base).__name__.endswith("DecoderWrapper") else base
