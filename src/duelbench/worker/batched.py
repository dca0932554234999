"""The one protocol for a timed call, in any framework: ``place``, ``run`` and ``read``.

The tasks are written once on top of it, in ``predicting.py``, ``generating.py`` and
``training.py``. Random token ids are inputs like any other, with one batch.
"""

import functools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from duelbench.core.cells import grouped
from duelbench.core.inputs import UNPADDED, Inputs, without_asides
from duelbench.worker.backend import Array, Call, Program, Unsupported

#: One call's arrays, by the names of the model's arguments.
Batch = Mapping[str, Array]


class Batched(Program):
    """A program with one timed call for each batch of its inputs.

    A subclass makes itself ready for ``place``, and then calls this constructor.
    """

    _replaced_call: Call | None = None

    def __init__(self, inputs: Inputs) -> None:
        self._is_on_data = inputs.is_data
        self._placed_by_batch = [
            [self.place(self.arguments_for(part.batch)) for part in parts_of(batch)]
            for batch in inputs.batches
        ]
        #: All that ``run`` is timed on, in order.
        self.placed = [placed for parts in self._placed_by_batch for placed in parts]

    @abstractmethod
    def place(self, batch: Batch) -> Any:
        """Return the batch as ``run`` takes it, on the device. Not timed."""

    @abstractmethod
    def run(self, placed: Any) -> Any:
        """Do the work that is timed, on what ``place`` returned."""

    @abstractmethod
    def read(self, returned: Any) -> Any:
        """Return what ``run`` returned as arrays on the host. Not timed."""

    def arguments_for(self, batch: Batch) -> Batch:
        """Return what ``place`` is given of a batch."""
        return arguments_in(batch)

    @property
    def call(self) -> Call:
        """One pass over all batches.

        A method would put a Python frame between the clock and ``run``, which a short call shows.
        As with a method, a subclass may override it, and a backend may assign a wrapper to it.
        """
        if self._replaced_call:
            return self._replaced_call
        return self._call_on(self.placed)

    @call.setter
    def call(self, wrapper: Call) -> None:
        self._replaced_call = wrapper

    def timed_calls(self) -> Sequence[Call]:
        has_own_call = self._replaced_call or type(self).call is not Batched.call
        if has_own_call and self._is_on_data:
            raise Unsupported(
                "the backend has replaced its program's call, but data is timed and answered "
                "batch by batch; replace program.run instead"
            )
        if len(self._placed_by_batch) == 1:
            return [self.call]
        return [self._call_on(parts) for parts in self._placed_by_batch]

    def _call_on(self, parts: Sequence[Any]) -> Call:
        """Return a call that runs these placed batches.

        None is kept: a program that referred to itself would still hold its memory on the device
        when the backend is asked to release that.
        """
        if len(parts) == 1:
            return functools.partial(self.run, parts[0])
        return functools.partial(self._run_in_turn, parts)

    def _run_in_turn(self, parts: Sequence[Any]) -> None:
        for placed in parts:
            self.run(placed)


class Part(NamedTuple):
    """Those lines of a batch that the model gets in one call."""

    #: Their places in the whole batch. Empty if the part is the whole batch.
    lines: list[int]
    batch: Batch


def parts_of(batch: Batch) -> list[Part]:
    """Return the batch as one part, or if its clips must not be padded, one for each length."""
    if UNPADDED not in batch:
        return [Part([], batch)]
    lengths = batch[UNPADDED]
    lines_by_length = grouped(range(len(lengths)), lambda line: int(lengths[line]))
    return [
        Part(lines, {"input_values": batch["input_values"][lines, :length]})
        for length, lines in lines_by_length.items()
    ]


def arguments_in(batch: Batch) -> Batch:
    """Return the arrays that are for the model. Random ids get the mask that a tokeniser would."""
    arguments = without_asides(batch)
    if "input_ids" in batch:
        arguments.setdefault("attention_mask", np.ones_like(batch["input_ids"]))
    return arguments


def typical_calls(program: Program, inputs: Inputs, count: int) -> dict[int, Call]:
    """Return at most so many of the program's timed calls, by their places among those.

    They are spread evenly from the smallest batch to the largest. That depends on the inputs
    alone, so every setup gets the same ones.
    """
    calls = program.timed_calls()
    if len(calls) <= count:
        return dict(enumerate(calls))
    arguments = map(without_asides, inputs.batches)
    sizes = [sum(array.size for array in arrays.values()) for arrays in arguments]
    by_size = sorted(range(len(calls)), key=sizes.__getitem__)
    places = (by_size[int((part + 0.5) * len(calls) / count)] for part in range(count))
    return {place: calls[place] for place in places}


def are_numbers(*arrays: Array) -> bool:
    """Return whether no value is NaN or plus infinity. Minus infinity rules a choice out."""
    return not any(np.isnan(array).any() or np.isposinf(array).any() for array in arrays)
