"""The passes that make ONNX Runtime's graph from an export."""

from duelbench.catalog.precisions import INT8, INT8_BLOCKS, INT8_STATIC, Precision
from duelbench.catalog.recipes import MIXED, PLAIN, Recipe
from duelbench.portable.processor import safe_weight_bits
from duelbench.protocol.failures import Unsupported
from duelbench.worker.graphs.passes import Pass

#: ONNX Runtime's build for CUDA is a package of another name.
_LIBRARIES = ("onnxruntime", "onnxruntime-gpu", "onnx", "numpy")


def fusing(model_type: str, kind: str) -> Pass:
    """Return the pass that replaces patterns, such as attention, with single kernels."""
    return Pass(
        name="ort_fused",
        function=f"{__package__}.fuse.fuse",
        settings={"model_type": model_type, "kind": kind},
        libraries=_LIBRARIES,
        needs_tracing=True,  # it finds attention only in what the older exporter writes
    )


def quantizing(precision: Precision, recipe: Recipe) -> list[Pass]:
    """Return the passes that bring a float graph into a lossy precision."""
    if precision is INT8_BLOCKS:
        function = f"{__package__}.blocks.in_blocks"
        return [Pass(name="ort_int8_blocks", function=function, libraries=_LIBRARIES)]
    if precision not in (INT8, INT8_STATIC):
        raise Unsupported(f"ONNX Runtime has no dtype={precision.name}")
    if recipe is PLAIN:
        return [_quantizing_plainly(precision)]
    return _quantizing_by_recipe(precision, recipe)


def _quantizing_plainly(precision: Precision) -> Pass:
    is_static = precision is INT8_STATIC
    function = "with_calibrated_scales" if is_static else "with_scales_per_call"
    return Pass(
        name=f"ort_{precision.name}",
        function=f"{__package__}.quantize.{function}",
        settings={"weight_bits": safe_weight_bits()},
        libraries=_LIBRARIES,
        takes_calibration=is_static,
    )


def _quantizing_by_recipe(precision: Precision, recipe: Recipe) -> list[Pass]:
    """Return two passes. The first is the same for ``smooth`` and ``mixed``, which so share it."""
    rounding = {"weight_bits": safe_weight_bits(), "is_static": precision is INT8_STATIC}
    smoothing = Pass(
        name="ort_smooth",
        function=f"{__package__}.recipes.smooth.smooth",
        settings=rounding,
        libraries=_LIBRARIES,
        takes_calibration=True,
    )
    quantizing_smoothed = Pass(
        name=f"ort_{recipe.name}_{precision.name}",
        function=f"{__package__}.recipes.quantize.quantize_smoothed",
        settings=rounding | {"is_mixed": recipe is MIXED},
        libraries=_LIBRARIES,
        takes_calibration=True,
    )
    return [smoothing, quantizing_smoothed]
