"""The pass that quantises an OpenVINO graph with NNCF."""

from pathlib import Path
from typing import Any

import openvino as ov

from duelbench.core.inputs import Inputs
from duelbench.worker.backends.openvino import convert
from duelbench.worker.graphs.feeds import feed_of
from duelbench.worker.graphs.probe import Probe, check_probe

_IN_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}


def with_calibrated_scales(
    source: Path, target: Path, weight_bits: int, calibration: Inputs
) -> dict[str, str]:
    """Write the graph in int8, with the scales that its activations have on these inputs."""
    model = ov.Core().read_model(source / convert.MODEL)
    _check(model, Probe.read(source))
    import nncf  # only now, since it takes seconds that a wrong graph would waste

    feeds = [feed_of(convert.input_names(model), batch) for batch in calibration.batches]
    # Its recipe for Transformers leaves the normalisations and the residual sums in floats, and
    # moves outliers into the weights. Other models get its default recipe.
    has_attention = any(op.get_type_name() == "Softmax" for op in model.get_ops())
    narrowing = nncf.OverflowFix.ENABLE if weight_bits < 8 else nncf.OverflowFix.DISABLE
    quantized = nncf.quantize(
        model,
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=narrowing),
    )
    convert.save(quantized, target)
    return {"version.nncf": nncf.__version__, "int8_weight_bits": str(weight_bits)}


def _check(model: Any, probe: Probe) -> None:
    compiled = ov.Core().compile_model(model, "CPU", _IN_FLOAT32)
    outputs = compiled({name: probe.feed[name] for name in convert.input_names(model)})
    check_probe({name: outputs[name] for name in probe.outputs}, probe.outputs)
