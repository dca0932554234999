"""A PyTorch setup's files, for a user to take away."""

from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from duelbench.worker.backends.pytorch.predict import Predict
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.process.hand_over import copy_files


def write_model(program: Predict, checkpoint: Checkpoint, folder: Path) -> dict[str, Any]:
    """A trace is saved as it ran. Any other setup is made again from the checkpoint's weights."""
    job, head = checkpoint.job, checkpoint.head
    if job.mode == "torchscript":
        torch.jit.save(program.function, folder / "model.pt")
    else:
        weights = checkpoint.weight_files()
        copy_files([*weights, *weights[0].parent.glob("*.index.json")], folder)
        if any(step.weights for step in head.steps):
            torch.save(program.headed.steps.state_dict(), folder / "steps.pt")
    own_class = type(program.model).__name__
    return {
        "inputs": program.headed.names,
        "outputs": head.outputs,
        "model_class": f"AutoModel{head.suffix}" if job.trust_remote_code else own_class,
        "pad_id": checkpoint.config.pad_token_id if checkpoint.finds_last_token_by_pad_id else None,
        "poolings": head.poolings,
        "unpooled_tokens": head.unpooled_tokens,
        "dimensions": head.dimensions,
        "steps": [step.weights and step.activation for step in head.steps],
        "has_conv1d": any(getattr(m, "was", None) is Conv1D for m in program.model.modules()),
    }
