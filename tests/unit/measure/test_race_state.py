"""A race's clock, and what a failure leaves of a cell."""

import time

import pytest

from duelbench.config.planning import plan_sweep
from duelbench.core.records import record_of, result_of
from duelbench.core.results import Measurement, Progress, Sample
from duelbench.measure.race_state import RaceState
from duelbench.measure.workers.process import Failure, OutOfTime
from duelbench.stats.analysis import results_of
from duelbench.store.folder import progress


@pytest.fixture
def plan():
    return plan_sweep(["replica=0,1"]).plan


def after_one_set(plan, samples, began_s_ago=0):
    started_ms = round((time.time() - began_s_ago) * 1000)
    so_far = (Measurement(cell=cell, samples=samples, started_ms=started_ms) for cell in plan.cells)
    return RaceState(plan.cells, 10**9, Progress(1, tuple(so_far)))


@pytest.mark.parametrize(("began_s_ago", "now_s"), [(5000, 5000), (-5000, 102)])
def test_a_resumed_clock_follows_the_time_of_day_but_never_runs_back(plan, began_s_ago, now_s):
    state = after_one_set(plan, (Sample(0, 0, 2000.0, started_s=100.0),), began_s_ago)
    origin_s = state.start_clock()
    assert now_s - 1e-6 <= time.perf_counter() - origin_s + 1e-3 < now_s + 10


def test_samples_with_and_without_start_times_are_stored_side_by_side(plan, tmp_path):
    samples = (Sample(0, 0, 2.0), Sample(1, 1, 2.0, started_s=0.123456789))
    so_far = after_one_set(plan, samples).progress()
    results = results_of(so_far.measurements, plan.settings)
    progress.save(tmp_path / "race", so_far, results, plan.settings)
    again, _ = progress.read(tmp_path / "race", plan.cells)
    assert [measurement.samples for measurement in again.measurements] == [samples, samples]


def test_only_a_tunes_deadline_is_stored_as_running_out_of_time(plan):
    state = RaceState(plan.cells, 10**9)
    state.fail(plan.cells[0], OutOfTime(), process=0)
    state.fail(plan.cells[1], Failure("timeout", "it hung"), process=0)
    records = [record_of(result) for result in results_of(state.close(), plan.settings)]
    assert [record.tags.get("ran_out_of_time") for record in records] == ["true", None]
    assert [result_of(record).ran_out_of_time for record in records] == [True, None]


def test_an_unsupported_cell_is_no_reference_and_lends_none_its_setup():
    grid = "framework=keras,torch,tf", "accelerator=torchscript,xla", "task=train"
    cells = plan_sweep(list(grid)).plan.cells
    state = RaceState(cells, 10**9)
    assert [cell.label for cell in state.cells_left] == ["tf-xla"] and len(cells) == 3
    assert state.choose_reference(cells[0].computation).label == "tf-graph"
