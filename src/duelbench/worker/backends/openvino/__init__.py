"""OpenVINO on the CPU, on a graph that another process exports from PyTorch."""

import os

# transformers only reads the config here, and needs no framework for that.
os.environ.update(USE_TORCH="0", USE_TF="0", USE_FLAX="0")

from duelbench.worker.backends.openvino.backend import OpenVinoBackend

__all__ = ["OpenVinoBackend"]
