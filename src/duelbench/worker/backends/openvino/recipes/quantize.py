"""The passes that quantise a smoothed graph with NNCF."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nncf
from nncf.quantization.advanced_parameters import AdvancedSmoothQuantParameters
from nncf.quantization.range_estimator import RangeEstimatorParametersSet

from duelbench.catalog.recipes import SMOOTH
from duelbench.core.inputs import Inputs
from duelbench.worker.backends.openvino import convert, float_graph
from duelbench.worker.backends.openvino.recipes import harm
from duelbench.worker.backends.openvino.recipes.layers import Layer, products_of_activations
from duelbench.worker.batched import Batch
from duelbench.worker.graphs import float_layers

#: An alpha below 0 switches NNCF's own smoothing off.
_NO_SMOOTHING = AdvancedSmoothQuantParameters(convolution=-1, matmul=-1)


def all_layers(source: Path, target: Path, weight_bits: int, calibration: Inputs) -> dict[str, str]:
    """Write the graph with every layer in int8."""
    model = float_graph.read_checked(source)
    feeds = float_graph.feeds_of(model, calibration)
    return _write(model, target, feeds, weight_bits, in_floats=[]) | {"recipe": SMOOTH.name}


def all_but_the_most_harmful(
    source: Path, target: Path, weight_bits: int, calibration: Inputs
) -> dict[str, str]:
    """Write the graph in int8, but for the layers that cause most of the outputs' error."""
    model = float_graph.read_checked(source)
    feeds = float_graph.feeds_of(model, calibration)
    in_floats = harm.layers_to_keep_in_floats(model, feeds, weight_bits)
    tags = float_layers.tags_for(layer.name for layer in in_floats)
    return _write(model, target, feeds, weight_bits, in_floats) | tags


def _write(
    model: Any, target: Path, feeds: Sequence[Batch], weight_bits: int, in_floats: Sequence[Layer]
) -> dict[str, str]:
    # Rounding attention's queries and keys can double the error, and saves little time.
    left_out = [*products_of_activations(model), *(layer.node for layer in in_floats)]
    quantized = nncf.quantize(
        model,
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        # For any model, since it leaves residual sums in floats, where errors would pile up.
        model_type=nncf.ModelType.TRANSFORMER,
        ignored_scope=nncf.IgnoredScope(names=[node.friendly_name for node in left_out]),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE if weight_bits < 8 else nncf.OverflowFix.DISABLE,
            smooth_quant_alphas=_NO_SMOOTHING,
            # By default a range ends at the mean of the rows' peaks, which clips half of the rows.
            activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
            disable_bias_correction=True,  # it takes a third of the time, and gains nothing here
        ),
    )
    convert.save(quantized, target)
    return {"version.nncf": nncf.__version__, "int8_weight_bits": str(weight_bits)}
