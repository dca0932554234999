"""On which core a worker's turn begins."""

import gc
import os

import numpy as np
import pytest
from place import PRESETS, wait_until

from duelbench.worker.process import cores
from duelbench.worker.serving.session import Session


def test_a_thread_moves_to_a_core_without_being_pinned_and_never_leaves_its_own():
    allowed = os.sched_getaffinity(0)
    try:
        for core in sorted(allowed)[:2]:
            # The scheduler may move it on at once.
            wait_until(lambda core=core: cores.move_to(core) or cores.current() == core, 10)
            assert os.sched_getaffinity(0) == allowed
        os.sched_setaffinity(0, {min(allowed)})
        cores.move_to(max(allowed))
        assert (cores.current(), os.sched_getaffinity(0)) == (min(allowed), {min(allowed)})
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("threads", "lead_in", "moves"), [(2, 0, []), (2, 1, [1]), (1, 0, [1]), (1, 1, [1])]
)
def test_no_timed_call_pays_for_a_move_onto_a_helper_threads_core(
    monkeypatch, threads, lead_in, moves
):
    monkeypatch.setattr(cores, "move_to", (seen := []).append)
    monkeypatch.syspath_prepend(PRESETS)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    session, usual = Session(), gc.get_threshold()
    job = {"backend": "scripted.Scripted", "mode": "eager", "scratch": "", "threads": threads}
    job["modes"] = {"none": "eager"}
    session.import_backend(**job)
    assert gc.get_threshold() == usual  # a timed call has the collector of a user's script
    session.open(**job)
    session.program = session.backend.prepare(np.ones((1, 4)), None)
    assert len(session.turn(2, lead_in, core=1)["latency_ms"]) == 2 and seen == moves
