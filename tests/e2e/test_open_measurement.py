"""When each call began, and the files that a worker gives, from the backend to the store."""

import hashlib
import itertools
import json
import shutil
from pathlib import Path

import pytest
from place import scripted, wait_until

from duelbench.store.folder.cellfiles import samples_in
from duelbench.store.mlflow.connection import MlflowClient

TRACE = bytes(range(256)) * 4096


def artifacts_of(here, run):
    folder = Path(MlflowClient(here.uri).download_artifacts(run.info.run_id, ""))
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_files_are_whole(here, run, workers):
    """Check the run's artifacts against its cell's folder, and both against the digests."""
    (result,) = (p for p in here.results() if run.data.tags["cell_id"] in p.read_text())
    files = {path.name: path.read_bytes() for path in result.parent.iterdir()}
    assert artifacts_of(here, run) == files
    digests = json.loads(files.pop("result.json"))["files"]
    assert digests == {name: hashlib.sha256(data).hexdigest()[:16] for name, data in files.items()}
    assert files["trace.bin"] == TRACE
    shape, _, pid = files["latest.txt"].decode().partition(" by ")
    assert shape == f"{run.data.params['mode']} batch {run.data.params['batch']}"
    assert f"worker-{pid}.txt" in files
    assert sum(name.startswith("worker-") for name in files) == workers
    return int(pid)


@pytest.mark.slow
def test_start_times_and_files_survive_sets_a_killed_driver_and_resume(here):
    (loads := here.folder / "loads").mkdir()
    diary = here.folder / "diary"
    grid = "framework=filing", "accelerator=none,xla", "measure.processes=2"
    script = {"loads": loads, "fails_at_load": 3, "load_fault": "hang", "diary": diary}
    driver = here.start(*scripted(*grid, **script))
    wait_until(lambda: len(list(loads.iterdir())) == 3)
    driver.kill()
    driver.wait()
    here("resume", "--trust")

    calls = [line.split() for line in diary.read_text().splitlines()]
    last_workers = {assert_files_are_whole(here, run, workers=2) for run in here.runs()}
    assert last_workers == {int(call[1]) for call in calls[-len(calls) // 4 :]}

    samples = [
        sample
        for run in here.runs()
        for sample in samples_in(artifacts_of(here, run)["samples.csv"])
    ]
    samples.sort(key=lambda sample: sample.started_s)
    assert len(samples) == 32 and samples[0].started_s > 0
    for earlier, later in itertools.pairwise(samples):
        assert earlier.ended_s <= later.started_s
        assert (earlier.process, earlier.turn) <= (later.process, later.turn)
    # The backend noted the time of day inside each call.
    (race_began_s,) = {run.info.start_time / 1000 for run in here.runs()}
    noted_s = [float(call[2]) - race_began_s for call in calls]
    for sample in samples:
        assert any(sample.started_s - 0.1 < at_s < sample.ended_s + 0.1 for at_s in noted_s)


@pytest.mark.slow
def test_a_jobs_files_are_uploaded_again_and_a_changed_one_is_measured_again(here, empty_store):
    here(*scripted("framework=filing", "batch=1,2", "hydra/launcher=joblib"))
    first_workers = [assert_files_are_whole(here, run, workers=1) for run in here.runs()]

    (here.folder / "other").mkdir()
    here.uri = f"sqlite:///{shutil.copy(empty_store, here.folder / 'other')}"
    (changed := here.results()[1].with_name("trace.bin")).write_bytes(TRACE[:-1])
    done = here("resume", "--trust", f"mlflow.tracking_uri={here.uri}", "hydra/launcher=basic")
    assert f"{changed} is damaged" in done.err
    kept, again = (assert_files_are_whole(here, run, workers=1) for run in here.runs())
    assert kept == first_workers[0] and again != first_workers[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "words"),
    [
        ({"name": "result.json", "size": 1}, "'result.json' would replace duelbench's own"),
        ({"name": "big.bin", "size": 10**8}, "'big.bin' takes the cell's files past their limit"),
        ({"name": "gone.txt"}, "'gone.txt' is not a file"),
    ],
)
def test_a_file_that_cannot_be_kept_costs_only_its_cell(here, script, words):
    here(*scripted("framework=filing", "accelerator=none,xla", **script), code=1)
    good, failed = here.runs()
    assert here.statuses() == ["ok", "error"] and words in failed.data.tags["reason"]
    assert good.data.metrics["samples"] == 8 and artifacts_of(here, good)["trace.bin"] == TRACE
    own_files = {"result.json", "config.yaml", "samples.csv", "worker.log"}
    assert artifacts_of(here, failed).keys() == own_files
