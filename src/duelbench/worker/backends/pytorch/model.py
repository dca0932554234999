"""Build a PyTorch model with seeded or pretrained weights."""

import inspect
from typing import Any

import torch

from duelbench.worker import seeded
from duelbench.worker.backends.pytorch import quirks
from duelbench.worker.checkpoint import Checkpoint


def fetch(checkpoint: Checkpoint) -> None:
    """Import the model's class and download its weights, neither of which is loading."""
    checkpoint.auto_class("", "PyTorch")
    if checkpoint.job.weights == "pretrained":
        checkpoint.weight_files()


def build(checkpoint: Checkpoint) -> tuple[Any, list[str]]:
    """The model in evaluation mode on the CPU, and notes on its weights."""
    job = checkpoint.job
    auto = checkpoint.auto_class("", "PyTorch")
    # Training keeps float32 weights under autocast: AdamW's small steps vanish in 16 bits.
    dtype = torch.float32 if job.task == "train" else getattr(torch, job.dtype)
    options = {"dtype": dtype, "trust_remote_code": job.trust_remote_code}
    if attention := job.options.get("attention"):
        options["attn_implementation"] = attention
    if job.weights == "random":
        with quirks.no_init_weights():
            model = auto.from_config(checkpoint.config, **options)
        model.tie_weights()
        notes, to_seed = [], {name for name, _ in model.named_parameters()}
    else:
        model, loaded = auto.from_pretrained(
            job.source,
            revision=job.revision,
            config=checkpoint.config,
            output_loading_info=True,
            **options,
        )
        to_seed = set(loaded["missing_keys"])
        notes = checkpoint.notes_on(to_seed, loaded["unexpected_keys"])
    checkpoint.check_usable(model, inspect.signature(model.forward).parameters)
    for name, weight in model.named_parameters():
        if name in to_seed:
            short = name.removeprefix(model.base_model_prefix + ".")
            weight.data.copy_(torch.from_numpy(seeded.weight(short, weight.shape, job.seed)))
        else:
            # A tensor mapped from its file may be misaligned, and counts only where it was read.
            weight.data = weight.data.clone()
    quirks.mend(model, dtype)
    return model.eval(), notes
