"""A PyTorch setup's files, for a user to take away."""

from pathlib import Path
from typing import Any

import torch

from duelbench.worker.backends.pytorch.generate import Generate
from duelbench.worker.backends.pytorch.predict import Predict
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.hand_over import copy_files


def write_model(
    program: Predict | Generate, checkpoint: Checkpoint, folder: Path
) -> dict[str, Any]:
    """Write the model's files, and return what a script has to know of them.

    A trace is saved as it ran. The script makes any other setup from the checkpoint's weights.
    """
    if checkpoint.job.mode != "torchscript":
        weights = checkpoint.weight_files()
        indexes_of_shards = weights[0].parent.glob("*.index.json")
        copy_files([*weights, *indexes_of_shards], folder)
    model_class = type(program.model).__name__
    if checkpoint.job.trust_remote_code:
        model_class = f"AutoModel{checkpoint.head_suffix}"
    of_the_model = {
        "model_class": model_class,
        "pad_id": checkpoint.config.pad_token_id if checkpoint.finds_last_token_by_pad_id else None,
        "has_conv1d": any(hasattr(layer, "replaces_conv1d") for layer in program.model.modules()),
    }
    if isinstance(program, Generate):
        return of_the_model | {"inputs": ["input_ids", "attention_mask"]}
    return of_the_model | _write_head(program, checkpoint, folder)


def _write_head(program: Predict, checkpoint: Checkpoint, folder: Path) -> dict[str, Any]:
    """Write a trace, or else any layers after the pooling. Return what the script needs of them."""
    head = checkpoint.head
    if checkpoint.job.mode == "torchscript":
        torch.jit.save(program.function, folder / "model.pt")
    elif any(step.weights for step in head.steps):
        torch.save(program.wrapper.steps.state_dict(), folder / "steps.pt")
    return {
        "inputs": program.wrapper.names,
        "outputs": head.outputs,
        "poolings": head.poolings,
        "unpooled_tokens": head.unpooled_tokens,
        "dimensions": head.dimensions,
        # The activation of each dense layer, or None for a normalisation.
        "steps": [step.activation if step.weights else None for step in head.steps],
    }
