"""Whether a setup computes what the reference does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from duelbench.measure.process import Failure
from duelbench.worker.digest import values_of

Packed = Mapping[str, Any]

#: The largest relative error against the float32 reference.
TOLERANCE = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}


def check_finite(outputs: Packed) -> None:
    if not outputs:
        raise Failure("error", "the model returned nothing that could be checked")
    for name, packed in outputs.items():
        if not packed["finite"]:
            raise Failure("mismatch", f"{name} holds NaN or infinity")


def output_error(outputs: Packed, reference: Packed) -> float:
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
