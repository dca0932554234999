"""Read and run the float graph that a pass begins with."""

from pathlib import Path
from typing import Any

import openvino as ov

from duelbench.core.inputs import Inputs
from duelbench.worker.backends.openvino import convert
from duelbench.worker.batched import Batch
from duelbench.worker.graphs.feeds import feed_of
from duelbench.worker.graphs.probe import Probe, check_probe

_IN_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}


def read_checked(folder: Path) -> Any:
    """Return the graph in the folder, and raise unless it gives PyTorch's outputs."""
    model = ov.Core().read_model(folder / convert.MODEL)
    probe = Probe.read(folder)
    feed = {name: probe.feed[name] for name in convert.input_names(model)}
    outputs = compile_in_float32(model)(feed)
    check_probe({name: outputs[name] for name in probe.outputs}, probe.outputs)
    return model


def compile_in_float32(model: Any) -> Any:
    return ov.Core().compile_model(model, "CPU", _IN_FLOAT32)


def feeds_of(model: Any, calibration: Inputs) -> list[Batch]:
    """Return the model's inputs for each call of the calibration."""
    return [feed_of(convert.input_names(model), batch) for batch in calibration.batches]
