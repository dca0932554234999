"""``task=generate`` in ONNX Runtime.

ONNX Runtime GenAI's builder writes the graph, and ``portable/ort_decoder.py`` runs it. GenAI's own
loop is no faster, always stops at some end token, and hides the session whose profile proves the
bits. ``benchmarks/generation.py`` races the two loops.
"""

from duelbench.worker.backends.lazily import offering

__all__ = ["OrtDecoderBackend"]
__getattr__ = offering(__name__, "OrtDecoderBackend")
