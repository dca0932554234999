"""Whether a setup computes what the reference does."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from duelbench.cells import Cell
from duelbench.frameworks import OWN_BACKENDS, declaration_of, option_tolerance
from duelbench.keys import Setup
from duelbench.measure.process import Failure
from duelbench.worker.digest import values_of

Packed = Mapping[str, Any]

#: The largest relative error against the float32 reference.
TOLERANCE = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
#: Gradients gather more rounding: 2e-4 between frameworks for DistilGPT2, and 0.23 in bfloat16 for
#: BERT on eight tokens. A model with frozen layers is still beyond every limit.
TRAINING_TOLERANCE = {"float32": 1e-3, "float16": 1e-1, "bfloat16": 4e-1}


def reference_for(cells: Sequence[Cell]) -> Cell:
    """A workload's first setup in full float32 without an accelerator, or a plain variant."""
    original = [cell for cell in cells if not declaration_of(cell.setup).is_exported]
    for cell in original:
        is_exact = cell.setup.dtype == "float32" and not option_tolerance(cell.setup)
        if is_exact and cell.setup.accelerator in ("none", "eager"):
            return cell
    setup = original[0].setup if original else _source_of(cells[0].setup)
    mode = setup.modes.get("none", setup.mode)
    plain = replace(setup, accelerator="none", mode=mode, dtype="float32", options={})
    return replace(cells[0], setup=plain)


def _source_of(exported: Setup) -> Setup:
    """PyTorch as it exports: in the same environment, which may have it for the CPU only."""
    backend, modes = f"{OWN_BACKENDS}pytorch.TorchBackend", {"none": "eager"}
    return replace(
        exported, framework="torch", backend=backend, modes=modes, device="cpu", device_index=0
    )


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
        check_close(output_error(outputs, reference), cell, "")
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


def _relative(values: Any, expected: Any) -> float:
    return float(np.linalg.norm(values - expected) / max(float(np.linalg.norm(expected)), 1e-30))


def _generation_error(outputs: Packed, reference: Packed) -> float:
    """After a near-tie two correct programs write different text, so tokens are not compared.

    Up to and including the first step at which they part, both saw the same text. There the
    best logits must agree, and the reference must have rated the other's choice almost as high
    as its own.
    """
    ours, theirs = (
        {name: values_of(packed).reshape(packed["shape"]) for name, packed in side.items()}
        for side in (outputs, reference)
    )
    errors = []
    for row, tokens in enumerate(ours["tokens"]):
        parted = np.flatnonzero(tokens != theirs["tokens"][row])
        shared = parted[0] + 1 if parted.size else len(tokens)
        expected = theirs["top_logits"][row, :shared]
        errors.append(_relative(ours["top_logits"][row, :shared], expected))
        if parted.size:
            logits = expected[-1]
            rated = logits[theirs["top_ids"][row, shared - 1] == tokens[shared - 1]]
            gap = (logits[0] - rated[0]) / max(np.abs(logits).max(), 1e-30) if rated.size else 1.0
            errors.append(float(gap))
    return max(errors)
