"""What the clock is given of a program that has ``place``, ``run`` and ``read``."""

import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Unsupported
from duelbench.worker.batched import Batched
from duelbench.worker.serving import timing

BACKEND = SimpleNamespace(synchronize=lambda: None, job=SimpleNamespace(threads=2))
IDS = Inputs(({"input_ids": np.full((1, 4), 7)},), 1)
DATA = Inputs(tuple({"input_ids": np.full((1, 4), n)} for n in (1, 2, 3)), 3, longest=4)


class Noting(Batched):
    """Notes the first id of each batch that it runs, and the function that called it."""

    def __init__(self, inputs):
        self.ran, self.callers = [], []
        super().__init__(inputs)

    def place(self, batch):
        return int(batch["input_ids"][0, 0])

    def run(self, placed):
        self.ran.append(placed)
        self.callers.append(sys._getframe(1).f_code.co_name)

    def read(self, returned):
        raise NotImplementedError

    def outputs(self, ids):
        raise NotImplementedError


def two_passes(program):
    return timing.turn(program, BACKEND, passes=2, lead_in=0, core=None)


@pytest.mark.parametrize(("inputs", "ran"), [(IDS, [7, 7]), (DATA, [3, 1, 2, 3, 1, 2, 3])])
def test_each_batch_has_its_own_time_and_no_frame_lies_between_the_clock_and_run(inputs, ran):
    program = Noting(inputs)
    timed = two_passes(program)
    assert program.ran == ran and set(program.callers) == {"clock"}
    assert len(timed["latency_ms"]) == 2 * len(inputs.batches)
    assert timed["started_s"] == sorted(timed["started_s"])


def test_a_call_that_is_overridden_or_wrapped_is_the_one_that_is_timed():
    class Twice(Noting):
        def call(self):
            super().call()
            super().call()

    overridden, wrapped = Twice(IDS), Noting(IDS)
    call = wrapped.call
    wrapped.call = lambda: (call(), call())
    for program in (overridden, wrapped):
        two_passes(program)
        assert program.ran == [7] * 4


def test_on_data_a_wrapped_call_is_refused_and_a_wrapped_run_is_timed():
    program, seen = Noting(DATA), []
    program.run = seen.append
    two_passes(program)
    assert seen[1:] == [1, 2, 3] * 2
    program.call = program.call
    with pytest.raises(Unsupported, match=r"replace program\.run"):
        two_passes(program)


def test_on_data_an_overridden_call_is_refused_too():
    class Idle(Noting):
        def call(self):
            pass

    with pytest.raises(Unsupported, match=r"replace program\.run"):
        two_passes(Idle(DATA))


def test_a_program_is_freed_at_once_so_that_its_backend_can_release_the_memory():
    program = Noting(DATA)
    two_passes(program)
    reference = weakref.ref(program)
    del program
    assert reference() is None
