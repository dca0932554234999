"""``task=generate`` in ONNX Runtime.

ONNX Runtime GenAI's builder writes the graph, and ``portable/ort_decoder.py`` runs it. GenAI's own
loop is no faster, cannot be kept from stopping at an end token, and takes a prompt's tokens for
padding if they have the pad id, as those of a chat often do.
"""

from duelbench.worker.backends.lazily import offering

__all__ = ["OrtDecoderBackend"]
__getattr__ = offering(__name__, "OrtDecoderBackend")
