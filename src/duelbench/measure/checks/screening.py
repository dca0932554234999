"""Rule out a cell that cannot run, before its model is loaded."""

from duelbench.catalog.media import TEXT
from duelbench.core.abilities import why_unsupported
from duelbench.core.cells import Cell
from duelbench.core.keys import Workload
from duelbench.measure.host import machine
from duelbench.measure.workers.placement import why_no_room
from duelbench.measure.workers.process import Failure
from duelbench.protocol.replies import Opened

#: A token has one 64-bit id for the timing, and one for the output check.
_ID_BYTES_PER_TOKEN = 16
#: An activation takes at least 16 bits.
_BYTES_PER_ACTIVATION = 2
#: A need below this is not worth holding against the machine's free memory.
_TRIFLING_BYTES = 10**7


def declared_failure(cell: Cell) -> Failure | None:
    """Return the failure that is known before any process starts. Such a cell gets none."""
    reason = why_unsupported(cell.workload, cell.setup) or why_no_room(cell.setup)
    return Failure("unsupported", reason) if reason else None


def screen(cell: Cell, opened: Opened, memory_limit_bytes: int) -> None:
    """Raise a ``Failure`` if the model's config, as a worker has read it, rules the cell out."""
    if cell.workload.module:
        return  # nothing is known of a module before it runs
    _check_medium(cell.workload, opened["medium"])
    _check_length(cell.workload, opened["longest"])
    _check_memory(_least_bytes(cell, opened["width"]), memory_limit_bytes)


def _check_medium(workload: Workload, medium: str) -> None:
    """Refuse made-up texts without a length, and made-up images or audio with one."""
    if workload.data:
        return
    if (medium == TEXT) != bool(workload.seq_len):
        cure = "add seq_len=null" if workload.seq_len else "give it a seq_len"
        raise Failure("unsupported", f"this backend feeds the model {medium}; {cure}")


def _check_length(workload: Workload, longest: int | None) -> None:
    if longest is not None and workload.positions > longest:
        raise Failure("too_long", f"{workload.positions} tokens; the model takes {longest}")


def _least_bytes(cell: Cell, width: int) -> int:
    """Return a lower bound on the cell's need of host memory, far below any real need.

    It counts the ids, and on the CPU one layer's activations.
    """
    bytes_per_token = _ID_BYTES_PER_TOKEN
    if cell.setup.device == "cpu":
        bytes_per_token += _BYTES_PER_ACTIVATION * width
    tokens_per_row = cell.workload.seq_len or 1
    return cell.workload.batch * tokens_per_row * bytes_per_token


def _check_memory(least_bytes: int, limit_bytes: int) -> None:
    need = f"needs over {least_bytes / 1e6:,.0f} MB"
    if least_bytes > limit_bytes:
        raise Failure("oom", f"{need}; memory_limit is {limit_bytes / 1e6:,.0f} MB")
    if least_bytes <= _TRIFLING_BYTES:
        return
    # The driver makes the inputs, and nothing would stop it before the kernel does.
    free_bytes = machine.available_bytes()
    if least_bytes > free_bytes:
        reason = f"{need}; the machine has {free_bytes / 1e6:,.0f} MB free"
        raise Failure("oom", reason, may_fit_alone=True)
