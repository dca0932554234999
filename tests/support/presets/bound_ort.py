"""ONNX Runtime with the calls that it makes on a card. The CPU has bindings too."""

from duelbench.worker.backends.ort import OrtBackend
from duelbench.worker.backends.ort.predict import Predict


class BoundPredict(Predict):
    def needs_binding(self, job):
        return True


class Bound(OrtBackend):
    def prepare_inputs(self, inputs):
        return BoundPredict(self.session, self.checkpoint, inputs)
