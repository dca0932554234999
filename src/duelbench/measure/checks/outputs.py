"""Which setup is the reference, and whether another computes what that one does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.catalog.precisions import FLOAT32, FLOATS
from duelbench.catalog.tasks import OutputCheck
from duelbench.core.abilities import declaration_of, is_exact, option_tolerance
from duelbench.core.cells import Cell
from duelbench.core.keys import Setup
from duelbench.measure.checks import distances
from duelbench.measure.checks.distances import Packed
from duelbench.measure.workers.process import Failure


@dataclass(frozen=True, kw_only=True)
class _Comparison:
    """How one kind of ``OutputCheck`` is made."""

    error: Callable[[Packed, Packed], float] = distances.tensor_error
    cosine: Callable[[Packed, Packed], float] = distances.tensor_cosine
    #: A good int8 model is further from the reference than any tolerance could allow. This only
    #: keeps a broken one from being timed; agreement says how good the others are.
    least_cosine: float = 0.8
    #: What a message calls the outputs.
    subject: str = "outputs"
    #: The outputs that a program has to give, and how it gets them.
    required: tuple[str, ...] = ()
    cure: str = ""
    #: Gradients gather more rounding, so a precision's ``training_tolerance`` applies.
    has_gradients: bool = False


_COMPARISONS = {
    OutputCheck.TENSORS: _Comparison(),
    OutputCheck.LOSS_AND_GRADIENTS: _Comparison(
        subject="loss and gradients",
        required=("loss", "gradients"),
        cure="return loss, and gradients from duelbench.worker.digest.gradients",
        has_gradients=True,
    ),
    OutputCheck.TOKENS: _Comparison(
        error=distances.generation_error,
        cosine=distances.generation_cosine,
        least_cosine=0.3,  # it may rest on a single step, at which 4 bits change much
        required=("tokens", "top_ids", "top_logits"),
        cure="return what duelbench.worker.digest.generation gives",
    ),
}


class Distance(NamedTuple):
    """How far a cell's outputs are from the reference's."""

    error: float
    cosine: float | None  # only of a lossy setup


def reference_for(cells: Sequence[Cell]) -> Cell:
    """Return the first choice among ``references_for``."""
    return references_for(cells)[0]


def references_for(cells: Sequence[Cell]) -> list[Cell]:
    """Return the cells that could be the reference of these, in the order in which to try them.

    Those in full float32 without an accelerator come first. Then come such variants of the other
    setups, and last PyTorch, for setups that run an export or are lossy.
    """
    plain = []
    variants = []
    sources = []
    for cell in cells:
        setup = cell.setup
        if declaration_of(setup).is_exported or setup.has_lossy_backend:
            sources.append(plain_variant(cells[0], source_of(setup)))
        elif is_exact(setup) and setup.accelerator in ("none", "eager"):
            plain.append(cell)
        else:
            variants.append(plain_variant(cells[0], setup))
    return [*plain, *variants, *sources]


def plain_variant(cell: Cell, setup: Setup) -> Cell:
    """Return the cell's workload with this setup, but in float32 and without an accelerator."""
    mode = setup.modes.get("none", setup.mode)
    plain = replace(
        setup, accelerator="none", mode=mode, dtype=FLOAT32.name, options={}, instances=1
    )
    # It takes no turns, so under one label a single worker serves every batch and padding.
    across = tuple(name for name in cell.across if name == "model")
    return replace(cell, setup=plain, across=across)


def source_of(exported: Setup) -> Setup:
    """Return PyTorch as it exports: in the same environment, which may have it for the CPU only."""
    return replace(
        exported,
        framework="torch",
        backend=f"{BUILT_IN_PREFIX}pytorch.TorchBackend",
        modes={"none": "eager"},
        has_lossy_backend=False,
        device="cpu",
        device_index=0,
    )


def agree(outputs: Packed, reference: Packed, cell: Cell) -> bool:
    """Return whether the cell's outputs would pass every check."""
    try:
        check_usable(outputs, cell)
        check_alike(distance_of(outputs, reference, cell), cell, reference_label="")
    except Failure:
        return False
    return True


def check_usable(outputs: Packed, cell: Cell) -> None:
    """Raise a ``Failure`` unless the outputs are finite, and are all that the task compares."""
    check_finite(outputs)
    task = cell.workload.task_kind
    comparison = _COMPARISONS[task.check]
    missing = [name for name in comparison.required if name not in outputs]
    if missing:
        lack = f"task={task.name} cannot be checked without the output {missing[0]}"
        raise Failure("error", f"{lack}; have the program's outputs() {comparison.cure}")


def check_finite(outputs: Packed) -> None:
    """Raise a ``Failure`` if there are no outputs, or if one holds NaN or infinity."""
    if not outputs:
        raise Failure("error", "the model returned nothing that could be checked")
    for name, packed in outputs.items():
        if not packed["finite"]:
            raise Failure("mismatch", f"{name} holds NaN or infinity")


def distance_of(outputs: Packed, reference: Packed, cell: Cell) -> Distance:
    """Compare the outputs as the cell's task says. Raises a ``Failure`` if their shapes differ."""
    check = cell.workload.task_kind.check
    error = output_error(outputs, reference, check)
    cosine = output_cosine(outputs, reference, check) if cell.setup.is_lossy else None
    return Distance(error, cosine)


def output_error(outputs: Packed, reference: Packed, check: OutputCheck | None = None) -> float:
    """Return the outputs' relative distance from the reference's, as this kind of check has it.

    Raises a ``Failure`` if their names or shapes differ.
    """
    shapes = _shapes_of(outputs)
    expected_shapes = _shapes_of(reference)
    if shapes != expected_shapes:
        raise Failure("mismatch", f"the outputs are {shapes}, the reference's {expected_shapes}")
    return _COMPARISONS[check or _check_that_fits(outputs)].error(outputs, reference)


def output_cosine(outputs: Packed, reference: Packed, check: OutputCheck | None = None) -> float:
    """Return the outputs' cosine with the reference's. The two have passed ``output_error``."""
    return _COMPARISONS[check or _check_that_fits(outputs)].cosine(outputs, reference)


def _check_that_fits(outputs: Packed) -> OutputCheck:
    """Return the kind of check that these outputs were made for, where no task is at hand."""
    for check, comparison in _COMPARISONS.items():
        if comparison.required and outputs.keys() >= set(comparison.required):
            return check
    return OutputCheck.TENSORS


def _shapes_of(outputs: Packed) -> dict[str, list[int]]:
    return {name: packed["shape"] for name, packed in outputs.items()}


def check_alike(distance: Distance, cell: Cell, reference_label: str) -> None:
    """Raise a ``mismatch`` if the cell is too far from the reference to be timed."""
    least = _COMPARISONS[cell.workload.task_kind.check].least_cosine
    if distance.cosine is None:
        check_close(distance.error, cell, reference_label)
    elif distance.cosine < least:
        rounded_down = math.floor(distance.cosine * 100) / 100
        finding = f"its outputs have a cosine of {rounded_down:g} with {reference_label}'s"
        raise Failure("mismatch", f"{finding}; a lossy setup needs {least}")


def check_close(error: float, cell: Cell, reference_label: str) -> None:
    """Raise a ``mismatch`` if the error is beyond the tolerance of a cell that is not lossy."""
    comparison = _COMPARISONS[cell.workload.task_kind.check]
    setup = cell.setup
    tolerance = _training_tolerance(setup) if comparison.has_gradients else _tolerance(setup)
    if error > tolerance:
        finding = f"its {comparison.subject} are {error:.1e} from {reference_label}'s"
        raise Failure("mismatch", f"{finding}; {setup.dtype} allows {tolerance:.0e}")


def _tolerance(setup: Setup) -> float:
    """Return the largest error of outputs that the setup's precision or an option allows."""
    assert setup.precision.tolerance is not None
    return max(setup.precision.tolerance, option_tolerance(setup))


def _training_tolerance(setup: Setup) -> float:
    """Return the largest error of a loss and its gradients that the setup allows.

    An option that rounds as much as some precision does gets that one's tolerance here too.
    """
    resembled = [
        precision
        for precision in FLOATS
        if precision.tolerance is not None and precision.tolerance <= option_tolerance(setup)
    ]
    return max(precision.training_tolerance or 0 for precision in (setup.precision, *resembled))


def change_of(new: Packed, old: Packed) -> tuple[str, float | None]:
    """Return how a module's outputs compare with an older version's, and the error if any.

    They are the ``same``, ``changed`` or ``reshaped``. Both are in float32.
    """
    assert FLOAT32.tolerance is not None
    try:
        error = output_error(new, old)
    except Failure:
        return "reshaped", None
    change = "changed" if error > FLOAT32.tolerance else "same"
    return change, error
