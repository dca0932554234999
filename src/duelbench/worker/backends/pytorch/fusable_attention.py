"""Have a trace of transformers 5 record an encoder's attention in the form that ONNX Runtime fuses.

Its optimiser looks for the steps of the original BERT: a product, a division by the root of the
head's size, a mask made from the rows of ``attention_mask``, a softmax, and another product. The
fused kernel can compute nothing else, so any other attention is left as transformers has it.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from transformers import masking_utils, modeling_utils
from transformers.integrations.sdpa_attention import sdpa_attention_forward

_USUAL_ATTENTION = "sdpa"
#: A mask that hides nothing but padding has this attribute: the ``attention_mask`` behind it.
_PADDING = "duelbench_padding"
#: Arguments that make attention more than those steps, unless they are None.
_FURTHER_STEPS = ("position_bias", "softcap", "sliding_window")


@contextlib.contextmanager
def in_traces() -> Iterator[None]:
    """Meanwhile, a trace records the fusable form. Any other call is unchanged."""
    attentions = modeling_utils.ALL_ATTENTION_FUNCTIONS
    masks = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS
    attentions[_USUAL_ATTENTION] = _attention
    masks[_USUAL_ATTENTION] = _marked_mask
    try:
        yield
    finally:
        del attentions[_USUAL_ATTENTION], masks[_USUAL_ATTENTION]


def _marked_mask(**arguments: Any) -> torch.Tensor | None:
    """Return transformers' own mask, and mark it if every token sees all but the padding."""
    mask = masking_utils.sdpa_mask(**arguments)
    sees_all = arguments.get("mask_function") is masking_utils.bidirectional_mask_function
    if torch.jit.is_tracing() and mask is not None and sees_all:
        setattr(mask, _PADDING, arguments.get("attention_mask"))
    return mask


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if not (torch.jit.is_tracing() and _is_plain(module, query, key, attention_mask, options)):
        usual: tuple[torch.Tensor, None] = sdpa_attention_forward(
            module, query, key, value, attention_mask, **options
        )
        return usual
    scores = torch.matmul(query, key.transpose(-1, -2)) / math.sqrt(int(query.shape[-1]))
    padding = getattr(attention_mask, _PADDING, None)
    if padding is not None:
        is_padding = 1.0 - padding[:, None, None, :].to(scores.dtype)
        scores = scores + is_padding * torch.finfo(scores.dtype).min
    return torch.matmul(scores.softmax(dim=-1), value).transpose(1, 2).contiguous(), None


def _is_plain(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    mask: torch.Tensor | None,
    options: dict[str, Any],
) -> bool:
    """Return whether this call of attention is no more than the original BERT's."""
    if mask is None:
        is_causal = options.get("is_causal")
        sees_all = not (getattr(module, "is_causal", True) if is_causal is None else is_causal)
    else:
        sees_all = hasattr(mask, _PADDING)
    usual_scaling = int(query.shape[-1]) ** -0.5
    scaling = options.get("scaling")
    return (
        sees_all
        and (scaling is None or math.isclose(scaling, usual_scaling))
        and int(query.shape[1]) == int(key.shape[1])  # no heads share their keys
        and not options.get("dropout")
        and all(options.get(name) is None for name in _FURTHER_STEPS)
    )
