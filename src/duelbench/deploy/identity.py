"""Refuse to hand over anything but the files that were measured. This goes by their content."""

from collections.abc import Mapping

from duelbench.core.abilities import is_exact
from duelbench.core.cells import Cell
from duelbench.core.results import Result
from duelbench.measure.checks.checkpoint_digests import PARTS, digests_of
from duelbench.measure.workers.process import Failure

#: A worker's tag with the number of bits that this processor lets integer weights have.
WEIGHT_BITS_TAG = "int8_weight_bits"


def check_checkpoint(cell: Cell, result: Result) -> None:
    """Raise ``Failure`` unless the checkpoint's files are as they were when it was measured.

    A Hub checkpoint is taken at the commit that was measured, so only a folder can change.
    """
    source = str(cell.workload.source)
    for tag, digest in digests_of(cell.workload).items():
        if tag not in result.facts:
            raise _refusal(f"the run has no hash of {source}, which may have changed", result)
        if result.facts[tag] != digest:
            raise _refusal(f"the {PARTS[tag][0]} of {source} changed after the run", result)


def is_measured_graph(facts: Mapping[str, str], result: Result) -> bool:
    """Return whether the worker with these tags has the graph that was measured.

    That is also true of a backend which has no graph, such as PyTorch.
    """
    return facts.get("graph_digest") == result.facts.get("graph_digest")


def check_lossy_files(cell: Cell, facts: Mapping[str, str], result: Result) -> None:
    """Raise ``Failure`` if the worker with these tags rounds otherwise than what was measured.

    A float32 graph that was built anew can be checked again. A lossy one's agreement cannot.
    """
    measured_bits = result.facts.get(WEIGHT_BITS_TAG)
    bits = facts.get(WEIGHT_BITS_TAG)
    if bits != measured_bits:
        cause = f"it ran with weights of {measured_bits} bits, and this processor gets {bits}"
        raise _refusal(cause, result)
    if not is_exact(cell.setup) and not is_measured_graph(facts, result):
        raise _refusal("the graph that was measured is gone, and a new one differs", result)


def _refusal(cause: str, result: Result) -> Failure:
    cure = f"duelbench rerun {result.run_id or 'RUN_ID'}"
    return Failure("mismatch", f"{cause}, so its figures may not hold. Measure it again: {cure}")
