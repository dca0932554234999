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

from duelbench.worker.models.versions import IS_TRANSFORMERS_4


def no_init_weights() -> Any:
    """Skip the library's own initialisation, which is slow and is overwritten anyway."""
    name = "modeling_utils" if IS_TRANSFORMERS_4 else "initialization"
    return importlib.import_module(f"transformers.{name}").no_init_weights()


def import_without_torchao() -> None:
    """Import transformers' quantisers as if torchao were not installed.

    They import it wherever it is, which would add to every peak of memory.
    """
    with mock.patch("transformers.utils.is_torchao_available", return_value=False):
        importlib.import_module("transformers.quantizers")


def stored_names(model: Any) -> dict[str, str]:
    """Return the name that each of the model's weights has in a checkpoint.

    transformers 5 renames the layers of some architectures as it loads them, such as ViT's.
    """
    names = {name: name for name, _ in model.named_parameters()}
    if IS_TRANSFORMERS_4:
        return names
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming

    for step in reversed(get_model_conversion_mapping(model, add_legacy=False)):
        if type(step) is WeightRenaming:  # the others merge weights, or change a prefix
            undoing = step.reverse_transform()
            names = {name: undoing.rename_source_key(now)[0] for name, now in names.items()}
    return names


def mend(model: Any, dtype: torch.dtype) -> None:
    """Correct the architectures that would not run, or not in this dtype."""
    model_type = model.config.model_type
    if model_type == "transfo-xl":
        _mend_transformer_xl(model.base_model)
    if model_type in ("transfo-xl", "xlnet"):
        model.to(dtype)  # they create some weights as float32, whatever is asked for
    if model_type == "ctrl":
        # Not registered as a buffer, so it stays float32 and promotes the activations.
        model.base_model.pos_encoding = model.base_model.pos_encoding.to(dtype)


def _mend_transformer_xl(model: Any) -> None:
    """Correct a call of ``type_as(dtype=...)``, which no PyTorch release accepts.

    The call is corrected in the method's source. A wrapper around ``Tensor.type_as`` would
    slow every call, and ``torch.compile`` could not follow it.
    """
    model_class = type(model)
    if getattr(model_class, "_mended", False):
        return
    source = textwrap.dedent(inspect.getsource(inspect.unwrap(model_class.forward)))
    without_decorators = source[source.index("def forward") :]
    corrected = re.sub(r"\.type_as\(\s*dtype=", ".to(dtype=", without_decorators)
    defined: dict[str, Any] = {}
    exec(corrected, vars(sys.modules[model_class.__module__]), defined)
    model_class.forward = defined["forward"]
    model_class._mended = True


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
    queries = cache_position.view(1, 1, -1, 1)
    head = keys.new_zeros(())
    mask = mask_function(rows, head, queries, keys.view(1, 1, 1, -1)).expand(batch_size, -1, -1, -1)
    return mask if attention_mask is None else mask & attention_mask[:, None, None, :].bool()


@contextlib.contextmanager
def traceable_masks() -> Iterator[None]:
    """Build causal masks without ``vmap``, which transformers 4 uses and no tracer can record."""
    if not IS_TRANSFORMERS_4:
        yield
        return
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as masks

    masks["sdpa"] = _mask_by_broadcasting
    try:  # eager attention's mask is made from that one, which it calls by name
        with mock.patch("transformers.masking_utils.sdpa_mask", _mask_by_broadcasting):
            yield
    finally:
        del masks["sdpa"]


@contextlib.contextmanager
def exportable_forms() -> Iterator[None]:
    """Have a model compute in a way that can be exported, and then fused.

    transformers 5 looks for packed sequences with ``diff``, which the exporter lacks. A row is
    always one sequence here, so the search is given the answer that it has in an eager call.
    """
    if IS_TRANSFORMERS_4:
        with traceable_masks():
            yield
        return
    from duelbench.worker.backends.pytorch import exportable_steps, fusable_attention

    search = "transformers.masking_utils.find_packed_sequence_indices"
    with (
        mock.patch(search, return_value=None),
        fusable_attention.in_traces(),
        exportable_steps.replaced(),
    ):
        yield


def without_head(model: Any) -> Any:
    """Return the body of a model that is one half of an encoder-decoder.

    BART's decoder sits in a wrapper that hides its inputs, so that goes too.
    """
    base = model.base_model
    return base.decoder if type(base).__name__.endswith("DecoderWrapper") else base
