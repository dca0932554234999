"""A program's answers for the user's rows.

Each function returns one answer for each row, or None if some output is not a number.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from duelbench.core.cells import grouped
from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Program
from duelbench.worker.batched import Batch


def answers_of(program: Program, inputs: Inputs, given: list[Any] | None) -> list[Any] | None:
    """Return the answers that agreement compares. A generation is led along ``given``."""
    answers: list[Any] = []
    for batch in inputs.batches:
        still_to_follow = given[len(answers) :] if given else None
        of_batch = program.answers(batch, still_to_follow)
        if of_batch is None:
            return None
        answers += of_batch
    return answers


def answers_in_joined_batches(
    program: Program, inputs: Inputs, most_tokens: int
) -> list[Any] | None:
    """Return the answers for batches of one text each, sooner, by joining those of one length.

    Only eager floats answer alike in either way.
    """
    by_place: dict[int, Any] = {}
    for places, batch in _joined(inputs.batches, most_tokens, inputs.new_tokens or 0):
        of_batch = program.answers(batch, None)
        if of_batch is None:
            return None
        by_place.update(zip(places, of_batch, strict=True))
    return [by_place[place] for place in sorted(by_place)]


def printed_by(program: Program, inputs: Inputs, labels: Sequence[str]) -> list[Any] | None:
    """Return the answers as a handed-over script would print them."""
    answers: list[Any] = []
    for batch in inputs.batches:
        of_batch = program.printed(batch, labels)
        if of_batch is None:
            return None
        answers += of_batch
    return answers


def _joined(
    rows: Sequence[Batch], most_tokens: int, new_tokens: int
) -> Iterator[tuple[list[int], Batch]]:
    """Join single texts of one shape into batches, which need no padding.

    Each batch comes after the places of its rows.
    """
    places_by_shape = grouped(range(len(rows)), lambda place: rows[place]["input_ids"].shape)
    for (windows, length), places in places_by_shape.items():
        batch_size = max(most_tokens // (windows * (length + new_tokens)), 1)
        for start in range(0, len(places), batch_size):
            chosen = places[start : start + batch_size]
            batch = {
                name: np.concatenate([rows[place][name] for place in chosen]) for name in rows[0]
            }
            yield chosen, batch
