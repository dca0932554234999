"""PyTorch: eager, TorchScript and ``torch.compile``."""

import os

# Without these, transformers imports every framework that is installed.
os.environ.update(USE_TORCH="1", USE_TF="0", USE_FLAX="0")

from duelbench.worker.backends.pytorch.backend import TorchBackend

__all__ = ["TorchBackend"]
