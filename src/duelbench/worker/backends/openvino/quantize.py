"""The pass that quantises an OpenVINO graph with NNCF's own recipe."""

from pathlib import Path

from duelbench.catalog.recipes import PLAIN
from duelbench.core.inputs import Inputs
from duelbench.worker.backends.openvino import convert, float_graph


def with_calibrated_scales(
    source: Path, target: Path, weight_bits: int, calibration: Inputs
) -> dict[str, str]:
    """Write the graph in int8, with the scales that its activations have on these inputs."""
    model = float_graph.read_checked(source)
    import nncf  # only now, since it takes seconds that a wrong graph would waste

    feeds = float_graph.feeds_of(model, calibration)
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
    return {
        "version.nncf": nncf.__version__,
        "int8_weight_bits": str(weight_bits),
        "recipe": PLAIN.name,
    }
