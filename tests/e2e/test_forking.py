"""Fresh workers from one parent for each setup, and what becomes of their samples."""

import os
import signal

import psutil
import pytest
from place import PRESETS, is_alive, scripted, wait_until

import duelbench
from duelbench.measure.host import machine
from duelbench.measure.workers.process import Process
from duelbench.store.folder.cellfiles import samples_in

#: Long enough for several renewals.
RACE = "framework=forked", "replica=0,1", "measure.samples=24"


def families_in(diary):
    """The workers that made calls, by their parent."""
    families = {}
    for parent, worker, *_ in map(str.split, diary.read_text().splitlines()):
        families.setdefault(int(parent), set()).add(int(worker))
    return families


@pytest.mark.slow
def test_a_race_renews_its_workers_from_one_parent_each_and_says_so(here):
    here(*scripted(*RACE, diary=(diary := here.folder / "diary"), call_ms=60))
    families = families_in(diary)
    assert len(families) == 2 and os.getpid() not in families
    for run, workers in zip(here.runs(), families.values(), strict=True):
        samples = samples_in(here.artifact(run, "samples.csv").encode())
        assert (
            len({s.worker for s in samples})
            == run.data.metrics["timed_workers"]
            == len(workers)
            > 1
        )
        assert (len(samples), run.data.tags["interval_method"]) == (24, "turns+workers")
        assert run.data.tags["allowance_basis"] == "measured"
    assert not any(is_alive(pid) for parent in families for pid in (parent, *families[parent]))
    stored, turned = (duelbench.load_results(baseline=b) for b in (None, "forked-eager-r1"))
    assert turned.speedup_low[0] == pytest.approx(1 / stored.speedup_high[1], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "workers"), [("processes=3", 3), ("isolate=true", 2)])
def test_sets_and_isolated_shapes_fork_too(here, setting, workers):
    grid = "framework=forked", "batch=1,2", f"measure.{setting}"
    here(*scripted(*grid, diary=(diary := here.folder / "diary")))
    assert list(map(len, families_in(diary).values())) == [workers]


def own_backend(here, code):
    (here.folder / "framework").mkdir()
    (here.folder / "framework/own.yaml").write_text(
        "name: own\n_target_: own.Own\nmodes: {none: eager}"
    )
    opening = f"import sys\nsys.path.append({str(PRESETS)!r})\nfrom scripted import *\n"
    (here.folder / "own.py").write_text(opening + code)
    return "--config-dir", here.folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "device"),
    [
        ("class Own(Forked): pass", "cpu"),
        ("class Own(Forked): can_fork = True", "cuda"),
        (
            "threading.Thread(target=time.sleep, args=[600], daemon=True).start()\n"
            "class Own(Forked): can_fork = True",
            "cpu",
        ),
    ],
    ids=["a subclass", "cuda", "a thread"],
)
def test_what_may_not_survive_a_fork_is_not_forked_and_keeps_the_whole_allowance(
    here, code, device
):
    grid = *RACE[1:], "framework=own", f"device={device}"
    arguments = scripted(*grid, diary=(diary := here.folder / "diary"), call_ms=20)
    done = here(*own_backend(here, code), *arguments)
    assert list(families_in(diary)) == [os.getpid()]
    metrics = here.runs()[1].data.metrics
    assert metrics["speedup_high"] / metrics["speedup"] >= 1 + metrics["offset_allowance"]
    assert metrics["timed_workers"] == 1 and ("is assumed on CUDA" in done.text) == (
        device == "cuda"
    )


@pytest.mark.slow
def test_workers_are_not_renewed_where_a_load_might_not_fit(here, monkeypatch):
    monkeypatch.setattr(machine, "available_bytes", lambda: 300 * 10**6)
    here(*scripted(*RACE, "memory_limit=1GB", model_mb=200, call_ms=100))
    assert [run.data.metrics["timed_workers"] for run in here.runs()] == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "bad_shape"])
def test_a_renewed_worker_that_fails_costs_only_its_cell(here, fault):
    (loads := here.folder / "loads").mkdir()
    script = {"loads": loads, "fails_at_load": 4, "load_fault": fault, "call_ms": 60}
    here(*scripted(*RACE, **script), code=1)
    assert here.statuses() == ["ok", "crashed" if fault == "kill" else "error"]
    assert here.runs()[0].data.metrics["samples"] == 24


@pytest.mark.slow
def test_a_parent_that_is_killed_costs_one_cell(here):
    diary = here.folder / "diary"
    driver = here.start(*scripted("framework=forked", "batch=1,2", diary=diary, call_ms=300))
    ((parent, (worker,)),) = wait_until(lambda: diary.exists() and families_in(diary)).items()
    psutil.Process(parent).send_signal(signal.SIGKILL)
    assert driver.wait() == 1 and here.statuses() == ["crashed", "ok"] and not is_alive(worker)


@pytest.mark.slow
@pytest.mark.cold
def test_a_forked_worker_has_the_peak_of_one_that_imported_for_itself(here, monkeypatch):
    """A child starts without its parent's pages of the libraries, which are a third of this."""
    grid = "model=tiny-bert", "seq_len=8", "measure.samples=2", "measure.processes=2"
    forked = []
    monkeypatch.setattr(Process, "adopt", _counting(Process.adopt, forked))
    here(*grid, "framework=torch,tf")
    assert len(forked) == 4
    here(*grid[:-1], "framework=torch,tf", "trust_remote_code=true")
    assert len(forked) == 4
    peaks = [run.data.metrics["peak_memory_mb"] for run in here.runs()]
    assert peaks[:2] == pytest.approx(peaks[2:], rel=0.03)


def _counting(function, calls):
    return lambda *arguments: calls.append(1) or function(*arguments)


@pytest.mark.slow
def test_until_verdict_drops_the_loser_while_close_leaders_race_on(here):
    grid = "accelerator=none,xla,compile", "measure.until=verdict", "measure.samples=null"
    times = {"call_ms": 100, "call_ms_xla": 50, "call_ms_compile": 51.5}
    here(*scripted(*grid, "measure.max_seconds=3", **times))
    tags = [run.data.tags for run in here.runs()]
    assert [(t["verdict"], t["standing"]) for t in tags] == [
        ("baseline", "behind"), ("faster", "tie"), ("faster", "tie"),
    ]  # fmt: skip
    slow, *quick = (run.data.metrics["samples"] for run in here.runs())
    assert slow + 4 < min(quick) and {t["interval_method"] for t in tags} == {"anytime+workers"}


@pytest.mark.slow
def test_until_verdict_tells_a_lone_cell_that_it_has_none(here):
    grid = "measure.until=verdict", "measure.samples=null", "measure.max_seconds=0.5"
    assert "without a rival has no verdict" in here(*scripted(*grid)).text


@pytest.mark.slow
@pytest.mark.parametrize("key", ["samples=8", "processes=2", "precision=0.01"])
def test_until_verdict_refuses_the_keys_that_it_would_ignore(here, key):
    assert (
        f"does not go with measure.{key}"
        in here("measure.until=verdict", f"measure.{key}", code=2).text
    )
