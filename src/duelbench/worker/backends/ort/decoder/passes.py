"""The passes that make a decoder's graph from the builder's float32 one."""

from typing import Any

from duelbench.catalog.decoders import BLOCK_SIZES, ROTATABLE, block_size_in, kept_percentage_in
from duelbench.catalog.precisions import INT4_BLOCKS
from duelbench.protocol.job import Job
from duelbench.worker.graphs.passes import Pass

_LIBRARIES = ("onnxruntime", "onnxruntime-gpu", "onnx_ir", "numpy")


def passes_for(job: Job, model_type: str, width: int) -> list[Pass]:
    """Return the passes for the job's dtype and options, on a model of that type and width."""
    if not job.precision.is_lossy:
        return []
    bits = 4 if job.precision is INT4_BLOCKS else 8
    block_size = block_size_in(job.options)
    kept_percentage = kept_percentage_in(job.options)
    quantizing = _pass(
        f"ort_{job.dtype}",
        "blocks.in_blocks",
        {"bits": bits, "block_size": block_size, "kept_percentage": kept_percentage},
    )
    if kept_percentage:
        settings = {"block_size": block_size}
        return [
            _pass("ort_ranked", "harm.rank_layers", settings, takes_calibration=True),
            quantizing,
        ]
    # A rotation helps 8 bits in large blocks. In small ones it gains little, and 4 bits get worse.
    if bits == 8 and block_size > int(BLOCK_SIZES[0]) and model_type in ROTATABLE:
        return [_pass("ort_rotated", "rotation.rotate", {"width": width}), quantizing]
    return [quantizing]


def _pass(
    name: str, function: str, settings: dict[str, Any], takes_calibration: bool = False
) -> Pass:
    return Pass(
        name=name,
        function=f"{__package__}.{function}",
        settings=settings,
        libraries=_LIBRARIES,
        takes_calibration=takes_calibration,
    )
