"""Count a race's arithmetic and measure this machine's peaks, both in plain PyTorch's worker."""

import math
from collections.abc import Sequence
from dataclasses import replace

from duelbench.catalog.frameworks import PYTORCH
from duelbench.catalog.precisions import FLOAT32, Precision
from duelbench.core.abilities import declaration_of
from duelbench.core.cells import Cell, grouped
from duelbench.measure.checks import outputs
from duelbench.measure.race_set import RaceSet
from duelbench.measure.workers.environment import threads_of
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import Worker
from duelbench.protocol.failures import first_line_of
from duelbench.protocol.replies import Arithmetic
from duelbench.stats import roofline

#: Weights are read as from a buffer of the next smaller power of two, between these sizes.
_SMALLEST_BUFFER_BYTES = 2**22
_LARGEST_BUFFER_BYTES = 2**29


def add_rooflines(race_set: RaceSet) -> None:
    """Record for each profiled cell how near it is to the most that this machine can do."""
    state = race_set.state
    profiled = [cell for cell in state.cells_left if state[cell].profiled]
    alike = grouped(profiled, lambda cell: (cell.computation, state.profiled_batches[cell.id]))
    for (_, batches), cells in alike.items():
        if not _has_a_pytorch_model(cells[0]):
            for cell in cells:
                state.add_note(cell, "no gflops, since only a PyTorch model's work can be counted")
            continue
        worker = race_set.pool[_counter_for(cells)]
        try:
            arithmetic = worker.count(race_set.feed_of(cells[0]).timed, batches)
            if not arithmetic["flops"]:
                raise Failure("unsupported", "it found no matrix product")
            for cell in cells:
                _record(race_set, cell, arithmetic, worker)
        except Failure as failure:
            cause = first_line_of(failure).rstrip(".")
            for cell in cells:
                state.add_note(cell, f"no gflops, since PyTorch could not count them: {cause}")
        worker.retire()  # so that none of this shows in the next shape's time or memory


def _has_a_pytorch_model(cell: Cell) -> bool:
    """Return False for a module that is written in another library. A checkpoint always has one."""
    modules = declaration_of(cell.setup).modules
    return not (cell.workload.module and modules and modules.library != PYTORCH)


def _counter_for(cells: Sequence[Cell]) -> Cell:
    """Return plain PyTorch on the cells' inputs: one of them, or their reference, if that is it."""
    for reference in outputs.references_for(cells):
        if reference.setup.framework == "torch":
            return reference
    # An interpreter that was named for another framework need not have PyTorch.
    setup = replace(outputs.source_of(cells[0].setup), python=None, interpreter=0)
    return outputs.plain_variant(cells[0], setup)


def _record(race_set: RaceSet, cell: Cell, arithmetic: Arithmetic, worker: Worker) -> None:
    profile = race_set.state[cell].profiled
    assert profile
    precision, threads = cell.setup.precision, threads_of(cell.setup)

    def peak(request: str, of: str | int) -> float:
        peaks = race_set.pool.peaks
        if (of, threads) not in peaks:
            peaks[of, threads] = worker.measure_peak(request, of, threads)
        return peaks[of, threads]

    # An engine may compute in float32 where the processor lacks the dtype.
    dtypes = {FLOAT32.name, _dtype_of_products(precision)}
    weights_bytes = arithmetic["weights"] * precision.weight_bytes
    readings = roofline.readings_of(
        profile,
        flops=arithmetic["flops"],
        read_bytes=arithmetic["weights_read"] * precision.weight_bytes,
        peak_gflops=max(peak("peak_gflops", dtype) for dtype in sorted(dtypes)),
        bandwidth_gb_per_s=peak("bandwidth", _buffer_bytes_for(weights_bytes)),
    )
    race_set.state.update(cell, **readings)


def _dtype_of_products(precision: Precision) -> str:
    """Return what a precision multiplies in. Weights of four bits are widened to eight for that."""
    return "int8" if precision.is_lossy else precision.float_dtype


def _buffer_bytes_for(weights_bytes: float) -> int:
    within = min(max(weights_bytes, _SMALLEST_BUFFER_BYTES), _LARGEST_BUFFER_BYTES)
    return 1 << math.floor(math.log2(within))
