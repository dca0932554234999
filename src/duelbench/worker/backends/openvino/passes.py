"""The passes that make OpenVINO's graph from an export."""

from collections.abc import Callable

from duelbench.catalog.precisions import INT8_STATIC, Precision
from duelbench.portable.processor import safe_weight_bits
from duelbench.worker.graphs.passes import Pass

CONVERTING = Pass(
    name="openvino", function=f"{__package__}.convert.convert", libraries=("openvino",)
)


def _quantizing_on_rows() -> Pass:
    return Pass(
        name="openvino_int8_static",
        function=f"{__package__}.quantize.with_calibrated_scales",
        settings={"weight_bits": safe_weight_bits()},
        libraries=("openvino", "nncf", "numpy"),
        takes_calibration=True,
    )


#: The passes that each lossy precision adds. A float one needs none, since compiling lowers it.
QUANTIZING: dict[Precision, list[Callable[[], Pass]]] = {INT8_STATIC: [_quantizing_on_rows]}
