"""Backends that build on ONNX Runtime's."""

from pathlib import Path

from duelbench.worker.backends.ort import OrtBackend, predict


class Quantized(OrtBackend):
    """A user's, from before int8 was built in, which changes the graph where it lay then."""

    def fetch(self):
        from onnxruntime.quantization import quantize_dynamic

        super().fetch()
        graph = Path(self.job.scratch, "model.onnx")
        quantize_dynamic(graph, graph)


class Bound(OrtBackend):
    """Predicts as it would on a card."""

    def prepare_inputs(self, inputs):
        return predict.PredictOnCard(self.session, self.checkpoint, inputs)
