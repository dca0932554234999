"""A pool's deadline, with scripted workers."""

import time

import pytest
from place import scripted

from duelbench.config.planning import plan_sweep
from duelbench.measure.measuring import Observer, measure, open_pool


@pytest.mark.slow
def test_a_cell_that_is_not_ready_in_time_costs_only_itself_and_turns_end_on_time():
    _, presets, *keys = scripted(
        "accelerator=none,xla", "measure.samples=3000", prepare_ms_xla=600_000
    )  # fmt: skip
    plan = plan_sweep(keys, [presets]).plan

    class Late(Observer):
        def loaded(self, cell, facts):
            if cell is plan.cells[1]:
                pool.limits.deadline.ready_by = pool.limits.deadline.done_by = time.monotonic()

    with open_pool(plan.settings, Late(), None) as pool:
        ((first, second),) = measure(plan.cells, plan.settings, pool=pool)
    assert (first.status, second.status) == ("ok", "timeout") and "--minutes" in second.reason
    assert len({sample.turn for sample in first.samples}) == 6
