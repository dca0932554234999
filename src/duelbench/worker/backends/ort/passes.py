"""The passes that make ONNX Runtime's graph from an export."""

from collections.abc import Callable

from duelbench.catalog.precisions import INT8, INT8_STATIC, Precision
from duelbench.portable.processor import safe_weight_bits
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


def _quantizing_per_call() -> Pass:
    return Pass(
        name="ort_int8",
        function=f"{__package__}.quantize.with_scales_per_call",
        settings={"weight_bits": safe_weight_bits()},
        libraries=_LIBRARIES,
    )


def _quantizing_on_rows() -> Pass:
    return Pass(
        name="ort_int8_static",
        function=f"{__package__}.quantize.with_calibrated_scales",
        settings={"weight_bits": safe_weight_bits()},
        libraries=_LIBRARIES,
        takes_calibration=True,
    )


#: The passes that each lossy precision adds. A float one needs none, since it is exported as it is.
QUANTIZING: dict[Precision, list[Callable[[], Pass]]] = {
    INT8: [_quantizing_per_call],
    INT8_STATIC: [_quantizing_on_rows],
}
