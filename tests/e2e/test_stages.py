"""A tune's stages in the runner, with scripted workers and a real store."""

import contextlib
import time
from dataclasses import replace

import pytest
from place import PRESETS, scripted

from duelbench.config.planning import plan_sweep
from duelbench.errors import StoreError
from duelbench.measure.measuring import Observer, open_pool
from duelbench.measure.workers.process import OutOfTime
from duelbench.sweep.starting import destination_of
from duelbench.tuning.stages import Stages

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def stages_in(home, observer=None, **changes):
    """Yield the stages of a tune among two scripted setups, and its plan."""
    keys = scripted("accelerator=none,xla", "fail_fast=true")[2:]
    planned = plan_sweep(keys, [str(PRESETS)])
    destination = replace(destination_of(planned, keys), **changes)
    with open_pool(planned.plan.settings, observer or Observer(), None) as pool:
        yield Stages(planned, destination, home, pool, time.monotonic()), planned.plan


def test_each_stage_has_runs_of_its_own_and_keeps_a_known_failure(here):
    with stages_in(here.folder / "multirun/tune") as (stages, plan):
        late = plan.cells[1].id
        search = stages.race("search", plan.cells, plan.settings.measure, {late: OutOfTime()})
        confirm = stages.race("confirm", plan.cells, plan.settings.measure, {})
    assert search.results[late].ran_out_of_time and len(confirm.samples[late]) == 8
    results = [*search.results.values(), *confirm.results.values()]
    assert [result.run_id for result in results] == [run.info.run_id for run in here.runs()]
    assert here.statuses() == ["ok", "timeout", "ok", "ok"]


def test_stages_go_on_without_a_store_and_resume_uploads_them(here, capsys):
    def down():
        raise StoreError("The store is down.")

    with stages_in(here.folder / "multirun/tune", open_store=down) as (stages, plan):
        for name in ("search", "confirm"):
            stage = stages.race(name, plan.cells, plan.settings.measure, {})
    assert [(result.status, result.run_id) for result in stage.results.values()] == [("ok", "")] * 2
    folder = stages.sweeps[0].folder
    assert f"is down. `duelbench resume {folder}` uploads this stage." in capsys.readouterr().err
    assert (folder / "report.html").exists() and not here.runs()
    here("resume", folder)
    assert here.statuses() == ["ok", "ok"]


def test_an_interrupted_stage_says_how_to_finish_it(here, capsys):
    class Interrupting(Observer):
        def loaded(self, cell, facts):
            raise KeyboardInterrupt

    (here.folder / ".duelbench").write_text("a file, where the list of sweeps would go")
    with (
        stages_in(here.folder / "tune", Interrupting()) as (stages, plan),
        pytest.raises(KeyboardInterrupt),
    ):
        stages.race("search", plan.cells, plan.settings.measure, {})
    printed = capsys.readouterr().err
    assert "To finish this race alone: " in printed and "resume tune/1-search --trust" in printed
    assert "Cannot write .duelbench here" in printed
