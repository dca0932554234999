"""Build a PyTorch model with seeded or pretrained weights."""

from collections.abc import Collection
from typing import Any

import torch

from duelbench.protocol.job import Job
from duelbench.worker import seeded
from duelbench.worker.backend import Unavailable, Unsupported, Untimed
from duelbench.worker.backends.pytorch import quirks
from duelbench.worker.checkpoint import Checkpoint, is_computed


def fetch(checkpoint: Checkpoint) -> None:
    """Import the model's class and download its weights, neither of which is loading."""
    checkpoint.model_class("", "PyTorch")
    if checkpoint.job.weights == "pretrained":
        checkpoint.weight_files()


def build(checkpoint: Checkpoint, untimed: Untimed) -> tuple[Any, list[str]]:
    """Return the model, in evaluation mode on the CPU, and notes on its weights."""
    job = checkpoint.job
    builder = checkpoint.model_class("", "PyTorch")
    is_auto_class = not hasattr(builder, "_from_config")
    dtype = _dtype_of_weights(job)
    options = {"dtype": dtype}
    if is_auto_class:
        options["trust_remote_code"] = job.trust_remote_code
    if "attention" in job.options:
        options["attn_implementation"] = job.options["attention"]

    if job.weights == "random":
        from_config = builder.from_config if is_auto_class else builder._from_config
        with quirks.no_init_weights():
            model = from_config(checkpoint.config, **options)
        model.tie_weights()
        to_seed = {name for name, _ in model.named_parameters()}
        notes = []
    else:
        model, loading_info = _pretrained(builder, checkpoint, options)
        computed = tuple(f"{name}." for name, layer in model.named_modules() if is_computed(layer))
        to_seed = {name for name in loading_info["missing_keys"] if not name.startswith(computed)}
        notes = checkpoint.notes_on(to_seed, loading_info["unexpected_keys"])

    _fill_weights(model, checkpoint, to_seed, untimed)
    if checkpoint.is_one_half and not checkpoint.head_suffix:
        model = quirks.without_head(model)
    quirks.mend(model, dtype)
    return model.eval(), notes


def _dtype_of_weights(job: Job) -> torch.dtype:
    if job.task_kind.trains:  # under autocast, since AdamW's small steps vanish in 16 bits
        return torch.float32
    return getattr(torch, job.precision.float_dtype)


def _fill_weights(
    model: Any, checkpoint: Checkpoint, to_seed: Collection[str], untimed: Untimed
) -> None:
    """Seed the weights of these names, and give the others memory of their own."""
    is_quantized = bool(checkpoint.quantization)
    with untimed():
        names = short_names(model) if to_seed else {}
    for name, weight in model.named_parameters():
        if name in to_seed:
            with untimed():
                values = seeded.weight(names[name], weight.shape, checkpoint.job.seed)
            weight.data.copy_(torch.from_numpy(values))
        elif not is_quantized:
            # A tensor mapped from its file may be misaligned, and counts only where it was read.
            weight.data = weight.data.clone()


def short_names(model: Any) -> dict[str, str]:
    """Return what each weight is called in every framework, with or without a head."""
    prefix = model.base_model_prefix + "."
    stored_names = quirks.stored_names(model)
    return {name: stored.removeprefix(prefix) for name, stored in stored_names.items()}


def _pretrained(builder: Any, checkpoint: Checkpoint, options: dict[str, Any]) -> tuple[Any, Any]:
    """Return the model with the checkpoint's weights, and transformers' account of loading them."""
    source = checkpoint.job.source
    method = checkpoint.quantization
    try:
        model, loading_info = builder.from_pretrained(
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
    if method and not _is_still_quantized(model):
        raise Unsupported(f"{source} is quantised ({method}), but would run in floats here")
    return model, loading_info


def _is_still_quantized(model: Any) -> bool:
    """Return False if transformers skipped a method that it does not know, or unpacked it."""
    quantizer = getattr(model, "hf_quantizer", None)
    settings = getattr(quantizer, "quantization_config", None)
    return settings is not None and not getattr(settings, "dequantize", False)
