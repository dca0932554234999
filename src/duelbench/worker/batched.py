"""A program on batches of any shape, with one timed call for each, in any framework."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from duelbench.core.cells import grouped
from duelbench.core.inputs import UNPADDED, Inputs, without_asides
from duelbench.worker.backend import Array, Outputs, Program

Batch = Mapping[str, Array]


class Batched(Program):
    """A subclass makes itself ready for ``place``, and then calls this constructor."""

    #: For generation: each batch again, stopped after one new token.
    first_token_calls: Sequence[Callable[[], object]] = ()

    def __init__(self, inputs: Inputs) -> None:
        self.placed: list[Any] = []
        self.batch_calls: list[Callable[[], Any]] = []
        for batch in inputs.batches:
            parts = [self.place(arguments_in(part)) for _, part in parts_of(batch)]
            self.placed += parts
            if len(parts) == 1:
                self.batch_calls.append(functools.partial(self.run, parts[0]))
            else:
                self.batch_calls.append(functools.partial(self._run_in_turn, parts))

    def _run_in_turn(self, parts: Sequence[Any]) -> None:
        for placed in parts:
            self.run(placed)

    @abstractmethod
    def place(self, batch: Batch) -> Any:
        """The batch as ``run`` takes it, on the device. Not timed."""

    @abstractmethod
    def run(self, placed: Any) -> Any:
        """The work that is timed."""

    @abstractmethod
    def outputs_for(self, inputs: Inputs) -> Outputs:
        """Of all batches together, since one row's only score may be too near 0 to compare."""

    @abstractmethod
    def answers(self, batch: Batch, given: Sequence[Any] | None) -> list[Any] | None:
        """One for each row, or None if an output is not a number.

        ``given`` begins with the reference's answers for these rows, where they are to be followed.
        """

    def call(self) -> None:
        for call in self.batch_calls:
            call()

    def outputs(self, ids: Array) -> Outputs:
        return self.outputs_for(Inputs(({"input_ids": ids},), len(ids)))


def arguments_in(batch: Batch) -> Batch:
    """What the model is given. Random ids get the mask that a tokeniser would give them."""
    arguments = without_asides(batch)
    if "input_ids" in batch:
        arguments.setdefault("attention_mask", np.ones_like(batch["input_ids"]))
    return arguments


def parts_of(batch: Batch) -> list[tuple[list[int], Batch]]:
    """Return the batch, or if its clips must not be padded, one for each length of clip.

    Each of several comes with the places of its lines in the whole batch.
    """
    if UNPADDED not in batch:
        return [([], batch)]
    by_length = grouped(range(len(batch[UNPADDED])), lambda line: int(batch[UNPADDED][line]))
    return [
        (lines, {"input_values": batch["input_values"][lines, :length]})
        for length, lines in by_length.items()
    ]


def joined(rows: Sequence[Batch], most_tokens: int) -> Iterator[tuple[list[int], Batch]]:
    """Single texts of one length in batches, which need no padding, each with its rows' places."""
    lengths = grouped(range(len(rows)), lambda place: rows[place]["input_ids"].shape)
    for (windows, length), places in lengths.items():
        count = max(most_tokens // (windows * length), 1)
        for part in (places[start : start + count] for start in range(0, len(places), count)):
            yield part, {name: np.concatenate([rows[p][name] for p in part]) for name in rows[0]}


def are_numbers(*arrays: Array) -> bool:
    """Minus infinity is how a choice is ruled out."""
    return not any(np.isnan(array).any() or np.isposinf(array).any() for array in arrays)
