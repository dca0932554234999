"""OpenVINO on the CPU, on a graph that another process exports from PyTorch."""

import os

from duelbench.protocol import telemetry
from duelbench.worker.backends.lazily import offering

telemetry.refuse_openvino_without_a_switch()

# transformers only reads the config here, and needs no framework for that.
os.environ.update(USE_TORCH="0", USE_TF="0", USE_FLAX="0", TRANSFORMERS_NO_ADVISORY_WARNINGS="1")

__all__ = ["OpenVinoBackend"]
__getattr__ = offering(__name__, "OpenVinoBackend")
