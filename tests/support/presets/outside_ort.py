"""Backends that build on ONNX Runtime's."""

import os
from pathlib import Path

from duelbench.worker.backends.ort import OrtBackend
from duelbench.worker.graphs.passes import Pass


def quantize(source, target):
    """In place, as a careless pass might."""
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source / "model.onnx", source / "model.onnx")
    os.replace(source / "model.onnx", target / "model.onnx")
    return {"quantized_by": "a pass"}


class Quantized(OrtBackend):
    def passes(self):
        mine = Pass(name="mine", function=f"{__name__}.quantize", needs_tracing=True)
        return [*super().passes(), mine]


class OpensItsOwn(OrtBackend):
    def load(self):
        super().load()
        options = self.session.get_session_options()
        self.session = type(self.session)(self.session._model_path, options)


class ChangesItsCopy(OrtBackend):
    """Written for a release that left a copy of the graph in ``job.scratch``."""

    def fetch(self):
        super().fetch()
        graph = Path(self.job.scratch, "model.onnx")
        if graph.is_file():
            self.change(graph)


class QuantizesItsCopy(ChangesItsCopy):
    def change(self, graph):
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(graph, graph)


class RewritesItsCopy(ChangesItsCopy):
    def change(self, graph):
        graph.write_bytes(graph.read_bytes().replace(b"Relu", b"Tanh"))


class OpensItsCopy(OrtBackend):
    def load(self):
        import onnxruntime

        super().load()
        self.session = onnxruntime.InferenceSession(Path(self.job.scratch, "model.onnx"))
