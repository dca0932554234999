"""How far one program's outputs are from another's. Both have the same names and shapes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from duelbench.core.inputs import Array
from duelbench.protocol.packing import values_of

#: A program's outputs by their names, as ``protocol/packing.py`` sends them.
Packed = Mapping[str, Any]
#: One row's ``tokens``, ``top_ids`` and ``top_logits``, each by step.
_Steps = dict[str, Array]

#: Takes the place of 0 as a divisor.
_TINY = 1e-30


def tensor_error(outputs: Packed, reference: Packed) -> float:
    """Return the largest relative distance of an output from the reference's."""
    return max(_relative(values_of(outputs[name]), values_of(reference[name])) for name in outputs)


def tensor_cosine(outputs: Packed, reference: Packed) -> float:
    """Return the cosine of the output that is least like the reference's."""
    names = outputs.keys() & reference.keys()
    return min(_cosine(values_of(outputs[name]), values_of(reference[name])) for name in names)


def generation_error(outputs: Packed, reference: Packed) -> float:
    """Return the largest relative distance of a row's best logits from the reference's.

    Where the two write different tokens, the reference must also have rated the other's choice
    almost as high as its own.
    """
    errors = []
    for steps, expected in _shared_steps(outputs, reference):
        errors.append(_relative(steps["top_logits"], expected["top_logits"]))
        last_token = steps["tokens"][-1]
        if last_token != expected["tokens"][-1]:
            errors.append(_gap_to_the_best(last_token, expected))
    return max(errors)


def _gap_to_the_best(token: float, steps: _Steps) -> float:
    """Return how far below its best token the last step rated this one, relative to its logits."""
    logits = steps["top_logits"][-1]
    ratings = logits[steps["top_ids"][-1] == token]
    if not ratings.size:  # it was not even among the best
        return 1.0
    return float((logits[0] - ratings[0]) / max(np.abs(logits).max(), _TINY))


def generation_cosine(outputs: Packed, reference: Packed) -> float:
    """Return the cosine of the margins by which each step's best tokens lead the last of them.

    Sorted logits would not do: those of any two models have a cosine near 1.
    """
    leads: dict[tuple[int, int, float], float] = {}
    expected_leads: dict[tuple[int, int, float], float] = {}
    for row, (steps, expected) in enumerate(_shared_steps(outputs, reference)):
        leads |= _leads_in(row, steps)
        expected_leads |= _leads_in(row, expected)
    keys = sorted(leads.keys() | expected_leads.keys())
    return _cosine(
        np.array([leads.get(key, 0) for key in keys]),
        np.array([expected_leads.get(key, 0) for key in keys]),
    )


def _leads_in(row: int, steps: _Steps) -> dict[tuple[int, int, float], float]:
    """Return each best token's lead over the last of its step, by its row, its step and its id."""
    logits = steps["top_logits"]
    return {
        (row, step, token): logits[step, rank] - logits[step, -1]
        for (step, rank), token in np.ndenumerate(steps["top_ids"])
    }


def _shared_steps(outputs: Packed, reference: Packed) -> Iterator[tuple[_Steps, _Steps]]:
    """Yield each row on both sides, up to and including the first step at which they part.

    After a near-tie two correct programs write different text. Until then, both saw the same.
    """
    arrays = _unpacked(outputs)
    expected = _unpacked(reference)
    for row, tokens in enumerate(arrays["tokens"]):
        differing = np.flatnonzero(tokens != expected["tokens"][row])
        shared = differing[0] + 1 if differing.size else len(tokens)
        yield (
            {name: array[row, :shared] for name, array in arrays.items()},
            {name: array[row, :shared] for name, array in expected.items()},
        )


def _unpacked(outputs: Packed) -> dict[str, Array]:
    return {name: values_of(packed).reshape(packed["shape"]) for name, packed in outputs.items()}


def _relative(values: Array, expected: Array) -> float:
    return float(np.linalg.norm(values - expected) / max(float(np.linalg.norm(expected)), _TINY))


def _cosine(values: Array, expected: Array) -> float:
    """Return the cosine of two vectors. One of zeros is like another of zeros, and nothing else."""
    norms = float(np.linalg.norm(values) * np.linalg.norm(expected))
    if not norms:
        return 1.0 if np.array_equal(values, expected) else 0.0
    return min(float(values @ expected) / norms, 1)
