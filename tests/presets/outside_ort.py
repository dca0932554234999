"""A user's backend from before int8 was built in, which changes the graph where it lay then."""

from pathlib import Path

from duelbench.worker.backends.ort import OrtBackend


class Quantized(OrtBackend):
    def fetch(self):
        from onnxruntime.quantization import quantize_dynamic

        super().fetch()
        graph = Path(self.job.scratch, "model.onnx")
        quantize_dynamic(graph, graph)
