"""Whether a setup computes what the reference does."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.core.abilities import declaration_of, is_exact, option_tolerance
from duelbench.core.cells import Cell
from duelbench.core.keys import Setup
from duelbench.measure.workers.process import Failure
from duelbench.protocol.packing import values_of

Packed = Mapping[str, Any]

#: The largest relative error against the float32 reference.
TOLERANCE = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
#: Gradients gather more rounding: 2e-4 between frameworks for DistilGPT2, and 0.23 in bfloat16 for
#: BERT on eight tokens. A model with frozen layers is still beyond every limit.
TRAINING_TOLERANCE = {"float32": 1e-3, "float16": 1e-1, "bfloat16": 4e-1}
#: A good int8 model is further from the reference than any tolerance could allow. This only keeps
#: a broken one from being timed; agreement says how good the others are.
LEAST_COSINE = 0.8


def reference_for(cells: Sequence[Cell]) -> Cell:
    """Return the first choice among ``references_for``."""
    return references_for(cells)[0]


def references_for(cells: Sequence[Cell]) -> list[Cell]:
    """Return the cells that could be the reference of these, in the order in which to try them.

    Those in full float32 without an accelerator come first. Then come such variants of the other
    setups, and last PyTorch, for setups that run an export or are lossy.
    """
    original = [
        cell
        for cell in cells
        if not (declaration_of(cell.setup).is_exported or cell.setup.has_lossy_backend)
    ]
    plain = [c for c in original if is_exact(c.setup) and c.setup.accelerator in ("none", "eager")]
    others = [cell.setup for cell in original if cell not in plain]
    others += [_source_of(cell.setup) for cell in cells if cell not in original]
    return [*plain, *(_plain_variant(cells[0], setup) for setup in others)]


def _plain_variant(cell: Cell, setup: Setup) -> Cell:
    """Return the cell's workload with this setup, but in float32 and without an accelerator."""
    mode = setup.modes.get("none", setup.mode)
    plain = replace(setup, accelerator="none", mode=mode, dtype="float32", options={})
    # It takes no turns, so under one label a single worker serves every batch and padding.
    across = tuple(name for name in cell.across if name == "model")
    return replace(cell, setup=plain, across=across)


def _source_of(exported: Setup) -> Setup:
    """PyTorch as it exports: in the same environment, which may have it for the CPU only."""
    backend, modes = f"{BUILT_IN_PREFIX}pytorch.TorchBackend", {"none": "eager"}
    own = replace(exported, backend=backend, modes=modes, has_lossy_backend=False)
    return replace(own, framework="torch", device="cpu", device_index=0)


def distance_of(outputs: Packed, reference: Packed, cell: Cell) -> tuple[float, float | None]:
    """The error, and for a lossy setup the cosine."""
    error = output_error(outputs, reference)
    return error, output_cosine(outputs, reference) if cell.setup.is_lossy else None


def check_alike(error: float, cosine: float | None, cell: Cell, label: str) -> None:
    """``label`` is the reference's."""
    if cosine is None:
        check_close(error, cell, label)
    elif cosine < LEAST_COSINE:
        found = f"its outputs have a cosine of {math.floor(cosine * 100) / 100:g} with {label}'s"
        raise Failure("mismatch", f"{found}; a lossy setup needs {LEAST_COSINE}")


def check_close(error: float, cell: Cell, reference: str) -> None:
    setup, is_training = cell.setup, cell.workload.task == "train"
    tolerance = max(TOLERANCE[setup.dtype], option_tolerance(setup))
    if is_training:  # that of the least precise dtype that it is allowed to resemble
        tolerance = max(TRAINING_TOLERANCE[d] for d, own in TOLERANCE.items() if own <= tolerance)
    if error > tolerance:
        what = "loss and gradients are" if is_training else "outputs are"
        allowed = f"{setup.dtype} allows {tolerance:.0e}"
        raise Failure("mismatch", f"its {what} {error:.1e} from {reference}'s; {allowed}")


def agree(outputs: Packed, reference: Packed, cell: Cell) -> bool:
    try:
        check_finite(outputs)
        check_alike(*distance_of(outputs, reference, cell), cell, "")
    except Failure:
        return False
    return True


def check_finite(outputs: Packed) -> None:
    if not outputs:
        raise Failure("error", "the model returned nothing that could be checked")
    for name, packed in outputs.items():
        if not packed["finite"]:
            raise Failure("mismatch", f"{name} holds NaN or infinity")


def lacks_gradients(outputs: Packed, reference: Packed) -> bool:
    """An outside backend may give a training step's loss alone."""
    sides = (outputs, reference)
    return all("loss" in side for side in sides) and not all("gradients" in side for side in sides)


def output_error(outputs: Packed, reference: Packed) -> float:
    if lacks_gradients(outputs, reference):
        outputs, reference = ({"loss": side["loss"]} for side in (outputs, reference))
    shapes, expected = ({k: v["shape"] for k, v in side.items()} for side in (outputs, reference))
    if shapes != expected:
        raise Failure("mismatch", f"the outputs are {shapes}, the reference's {expected}")
    if "tokens" in outputs:
        return _generation_error(outputs, reference)
    return max(_relative(values_of(outputs[name]), values_of(reference[name])) for name in outputs)


def change_of(new: Packed, old: Packed) -> tuple[str, float | None]:
    """Between two versions of a module: same, changed or reshaped, and the error if it has one."""
    try:
        error = output_error(new, old)
    except Failure:
        return "reshaped", None
    return "changed" if error > TOLERANCE["float32"] else "same", error


def _relative(values: Any, expected: Any) -> float:
    return float(np.linalg.norm(values - expected) / max(float(np.linalg.norm(expected)), 1e-30))


def output_cosine(outputs: Packed, reference: Packed) -> float:
    """That of the least alike output. The two have passed ``output_error``."""
    if "tokens" in outputs:
        return _generation_cosine(outputs, reference)
    shared = outputs.keys() & reference.keys()
    return min(_cosine(values_of(outputs[name]), values_of(reference[name])) for name in shared)


def _cosine(values: Any, expected: Any) -> float:
    norms = float(np.linalg.norm(values) * np.linalg.norm(expected))
    return min(float(values @ expected) / norms, 1) if norms else float(all(values == expected))


def _shared_steps(outputs: Packed, reference: Packed) -> Iterator[list[dict[str, Any]]]:
    """Each row on both sides, up to and including the first step at which they part.

    After a near-tie two correct programs write different text. Until then, both saw the same.
    """
    ours, theirs = (
        {name: values_of(packed).reshape(packed["shape"]) for name, packed in side.items()}
        for side in (outputs, reference)
    )
    for row, tokens in enumerate(ours["tokens"]):
        parted = np.flatnonzero(tokens != theirs["tokens"][row])
        shared = parted[0] + 1 if parted.size else len(tokens)
        yield [{name: array[row, :shared] for name, array in s.items()} for s in (ours, theirs)]


def _generation_error(outputs: Packed, reference: Packed) -> float:
    """The best logits must agree. Where the two part, the reference must have rated the other's
    choice almost as high as its own."""
    errors = []
    for ours, theirs in _shared_steps(outputs, reference):
        errors.append(_relative(ours["top_logits"], theirs["top_logits"]))
        if (chosen := ours["tokens"][-1]) != theirs["tokens"][-1]:
            logits = theirs["top_logits"][-1]
            rated = logits[theirs["top_ids"][-1] == chosen]
            gap = (logits[0] - rated[0]) / max(np.abs(logits).max(), 1e-30) if rated.size else 1.0
            errors.append(float(gap))
    return max(errors)


def _generation_cosine(outputs: Packed, reference: Packed) -> float:
    """Of how far each of the best tokens leads the last of them.

    Sorted logits would not do: those of any two models have a cosine near 1.
    """
    leads: list[dict[tuple[int, int, float], float]] = [{}, {}]
    for row, sides in enumerate(_shared_steps(outputs, reference)):
        for found, side in zip(leads, sides, strict=True):
            for (step, rank), token in np.ndenumerate(side["top_ids"]):
                logits = side["top_logits"][step]
                found[row, step, token] = logits[rank] - logits[-1]
    places = sorted(leads[0].keys() | leads[1].keys())
    return _cosine(*(np.array([side.get(place, 0) for place in places]) for side in leads))
