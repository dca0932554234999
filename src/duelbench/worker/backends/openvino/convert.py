"""From ONNX to OpenVINO's own format, and NNCF's calibration, in a process of their own."""

from pathlib import Path
from typing import Any

import openvino as ov

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.graphs import chain
from duelbench.worker.graphs.engine import feed_of

MODEL = "model.xml"
_EXACT = {"INFERENCE_PRECISION_HINT": "f32"}


def main(job: Job, source: str, target: str, rows: str, settings: dict[str, Any]) -> dict[str, str]:
    model, facts = ov.Core().read_model(Path(source, chain.ONNX)), {}
    if bits := settings["weight_bits"]:
        _check(model, Path(source))
        model, version = _quantized(model, Inputs.load(rows), bits)
        facts = {"version.nncf": version, "int8_weight_bits": str(bits)}
    ov.save_model(model, Path(target, MODEL), compress_to_fp16=False)
    return facts


def _check(model: Any, export: Path) -> None:
    feed, expected = chain.probe_in(export)
    compiled = ov.Core().compile_model(model, "CPU", _EXACT)
    found = compiled({name: feed[name] for name in input_names(model)})
    chain.check_probe({name: found[name] for name in expected}, expected)


def input_names(model: Any) -> list[str]:
    return [one.node.friendly_name for one in model.inputs]


def _quantized(model: Any, calibration: Inputs, weight_bits: int) -> tuple[Any, str]:
    import nncf

    feeds = [feed_of(input_names(model), batch) for batch in calibration.batches]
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
    return quantized, nncf.__version__
