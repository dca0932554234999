"""Out of memory, peaks, and heats that do not fit together."""

import contextlib
import itertools

import psutil
import pytest
from place import children_running, scripted

from duelbench.measure.host import machine


@pytest.fixture
def small_machine(monkeypatch):
    """Memory is really taken, but the machine claims to have had only so much."""

    def shrink(total_mb):
        def available():
            taken = 0
            for child in children_running("boot.py"):
                with contextlib.suppress(psutil.NoSuchProcess):  # it may have just ended
                    taken += child.memory_info().rss
            return int(total_mb * 1e6) - taken

        monkeypatch.setattr(machine, "available_bytes", available)

    return shrink


@pytest.mark.slow
def test_the_limit_stops_one_cell_and_the_sweep_goes_on(here):
    here(*scripted("batch=1,50,2", "memory_limit=300MB", mb_per_row=10))
    assert here.statuses() == ["ok", "oom", "ok"]
    assert [run.data.metrics["oom"] for run in here.runs()] == [0, 1, 0]
    assert "memory_limit" in here.runs()[1].data.tags["reason"]


@pytest.mark.slow
def test_an_allocators_error_is_oom_and_larger_shapes_are_still_tried(here):
    here(*scripted("batch=1,2,3", fault="allocate"))
    assert here.statuses() == ["ok", "oom", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["null", "999999999TB"])
def test_an_absurd_cell_is_oom_without_being_run(here, limit):
    grid = "batch=1000000000000000", f"memory_limit={limit}"
    here(*scripted(*grid, fault="hang", at_batch=10**15))
    assert here.statuses() == ["oom"]


@pytest.mark.slow
def test_a_kill_is_oom_on_the_kernels_evidence(here, monkeypatch):
    monkeypatch.setattr(machine, "oom_kills", itertools.count().__next__)
    here(*scripted("batch=1,2,3", fault="kill"))
    assert here.statuses() == ["ok", "oom", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize("leak_mb", [0, 30])
def test_a_peak_is_the_cells_own(here, leak_mb):
    for isolate in ("false", "true"):
        grid = "batch=1,2,3,8", "seq_len=1,64", "measure.samples=2", f"measure.isolate={isolate}"
        here(*scripted(*grid, mb_per_row=20, model_mb=100, leak_mb=leak_mb))
    peaks = [run.data.metrics["peak_memory_mb"] for run in here.runs()]
    assert peaks[:8] == pytest.approx(peaks[8:], rel=0.1)
    assert peaks[6] - peaks[0] == pytest.approx(140, rel=0.1)


@pytest.mark.slow
def test_workers_that_do_not_all_fit_share_the_baseline_in_groups(here, small_machine):
    small_machine(1250)
    here(*scripted("replica=0,1,2,3", "batch=1,2", model_mb=400, load_ms=50, loads=here.folder))
    assert here.statuses() == ["ok"] * 8
    assert {run.data.tags["paired"] for run in here.runs()} == {"true"}
    assert [run.data.metrics["samples"] for run in here.runs()] == [24, 8, 8, 8] * 2
    # The second shape begins with the pair that the first ended with.
    assert len(list(here.folder.glob("load-*"))) == 4 + 2


@pytest.mark.slow
def test_a_neighbours_memory_never_makes_a_cell_oom(here, small_machine):
    small_machine(850)
    done = here(
        *scripted("replica=0,1", "batch=1,80", model_mb=400, load_ms=50, mb_per_row=5, call_ms=30)
    )
    assert here.statuses() == ["ok", "ok", "oom", "oom"]
    rival = here.runs()[1].data
    assert (rival.tags["paired"], rival.tags["verdict"]) == ("false", "unsure")
    assert "speedup" in rival.metrics and "speedup_low" not in rival.metrics
    assert "did not fit in memory" in done.text
