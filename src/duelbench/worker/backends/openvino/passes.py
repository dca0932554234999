"""The passes that make OpenVINO's graph from an export."""

from duelbench.catalog.recipes import MIXED, PLAIN, SMOOTH, Recipe
from duelbench.portable.processor import safe_weight_bits
from duelbench.worker.graphs.passes import Pass

CONVERTING = Pass(
    name="openvino", function=f"{__package__}.convert.convert", libraries=("openvino",)
)

#: For each recipe of ``dtype=int8_static``, the name and the function of each pass that it adds.
_SMOOTHING = ("openvino_smooth", "recipes.smoothing.smooth")
_PASSES_OF_RECIPES = {
    PLAIN: [("openvino_int8_static", "quantize.with_calibrated_scales")],
    SMOOTH: [_SMOOTHING, ("openvino_int8_static", "recipes.quantize.all_layers")],
    MIXED: [
        _SMOOTHING,
        ("openvino_int8_static_mixed", "recipes.quantize.all_but_the_most_harmful"),
    ],
}


def quantizing(recipe: Recipe) -> list[Pass]:
    """Return the passes that bring a converted graph into int8 by this recipe."""
    return [
        Pass(
            name=name,
            function=f"{__package__}.{function}",
            settings={"weight_bits": safe_weight_bits()},
            libraries=("openvino", "nncf", "numpy"),
            takes_calibration=True,
        )
        for name, function in _PASSES_OF_RECIPES[recipe]
    ]
