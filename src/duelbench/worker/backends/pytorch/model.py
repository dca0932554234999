"""Build a PyTorch model with seeded or pretrained weights."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from duelbench.worker import seeded
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.backends.pytorch import quirks
from duelbench.worker.checkpoint import Checkpoint, is_computed

#: transformers 5 gives these layers other names than checkpoints and other frameworks do.
_STORED_BY_VIT = {
    r"^layers": "encoder.layer", "q_proj": "attention.query", "k_proj": "attention.key",
    "v_proj": "attention.value", "o_proj": "output.dense", r"mlp\.fc1": "intermediate.dense",
    r"mlp\.fc2": "output.dense",
}  # fmt: skip


def fetch(checkpoint: Checkpoint) -> None:
    """Import the model's class and download its weights, neither of which is loading."""
    checkpoint.model_class("", "PyTorch")
    if checkpoint.job.weights == "pretrained":
        checkpoint.weight_files()


def build(
    checkpoint: Checkpoint, untimed: Callable[[], AbstractContextManager[None]]
) -> tuple[Any, list[str]]:
    """The model in evaluation mode on the CPU, and notes on its weights."""
    job = checkpoint.job
    builder = checkpoint.model_class("", "PyTorch")
    is_auto = not hasattr(builder, "_from_config")
    # Training keeps float32 weights under autocast: AdamW's small steps vanish in 16 bits.
    # int8 is made from them.
    dtype = (
        torch.float32
        if job.task == "train" or job.precision.is_lossy
        else getattr(torch, job.dtype)
    )
    options = {"dtype": dtype} | ({"trust_remote_code": job.trust_remote_code} if is_auto else {})
    if attention := job.options.get("attention"):
        options["attn_implementation"] = attention
    if job.weights == "random":
        from_config = builder.from_config if is_auto else builder._from_config
        with quirks.no_init_weights():
            model = from_config(checkpoint.config, **options)
        model.tie_weights()
        notes, to_seed = [], {name for name, _ in model.named_parameters()}
    else:
        model, loaded = _pretrained(builder, checkpoint, options)
        computed = tuple(f"{name}." for name, layer in model.named_modules() if is_computed(layer))
        to_seed = {name for name in loaded["missing_keys"] if not name.startswith(computed)}
        notes = checkpoint.notes_on(to_seed, loaded["unexpected_keys"])
    is_quantized = bool(checkpoint.quantization)
    for name, weight in model.named_parameters():
        if name in to_seed:
            with untimed():
                values = seeded.weight(short_name(model, name), weight.shape, job.seed)
            weight.data.copy_(torch.from_numpy(values))
        elif not is_quantized:
            # A tensor mapped from its file may be misaligned, and counts only where it was read.
            weight.data = weight.data.clone()
    if checkpoint.is_one_half and not checkpoint.head_suffix:
        model = quirks.without_head(model)
    quirks.mend(model, dtype)
    return model.eval(), notes


def short_name(model: Any, name: str) -> str:
    """What a weight is called in every framework, with or without a head."""
    name = name.removeprefix(model.base_model_prefix + ".")
    for new, stored in _STORED_BY_VIT.items() if model.config.model_type == "vit" else ():
        name = re.sub(new, stored, name)
    return name


def _pretrained(builder: Any, checkpoint: Checkpoint, options: dict[str, Any]) -> tuple[Any, Any]:
    source, method = checkpoint.job.source, checkpoint.quantization
    try:
        model, loaded = builder.from_pretrained(
            source,
            revision=checkpoint.files.revision,
            config=checkpoint.config,
            output_loading_info=True,
            **options,
        )
    except Exception as error:
        if not method or isinstance(error, MemoryError) or "out of memory" in str(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(
            f"{source} is quantised ({method}), and transformers cannot load that here; "
            f"install what {method} needs, or use the unquantised model ({cause})"
        ) from error
    # transformers skips a method that it does not know, and unpacks some that it cannot run.
    settings = getattr(getattr(model, "hf_quantizer", None), "quantization_config", None)
    if method and (settings is None or getattr(settings, "dequantize", False)):
        raise Unsupported(f"{source} is quantised ({method}), but would run in floats here")
    return model, loaded
