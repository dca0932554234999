"""A tune's stages in the runner, with scripted workers and a real store."""

import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
from place import PRESETS, scripted

from duelbench.config.planning import plan_sweep
from duelbench.core.decision import Decision, Wishes
from duelbench.errors import StoreError
from duelbench.measure.measuring import Observer, open_pool
from duelbench.measure.workers.process import OutOfTime
from duelbench.sweep.starting import destination_of
from duelbench.tuning.home import State, TuneFile
from duelbench.tuning.stages import Stages

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def stages_in(home, observer=None, **changes):
    """Yield the stages of a tune among two scripted setups, and its plan."""
    keys = scripted("accelerator=none,xla", "fail_fast=true")[2:]
    planned = plan_sweep(keys, [str(PRESETS)])
    destination = replace(destination_of(planned, keys), **changes)
    with open_pool(planned.plan.settings, observer or Observer(), None) as pool:
        home.mkdir(parents=True)
        file = TuneFile.create(
            home, planned, destination, State(typed=(), wishes=Wishes(), identity={})
        )
        space = SimpleNamespace(
            typed=frozenset(), planned=planned, baseline=planned.plan.cells[0].setup
        )
        yield Stages(space, destination, file, pool, print), planned.plan


def test_each_stage_has_runs_of_its_own_and_keeps_a_known_failure(here):
    with stages_in(here.folder / "multirun/tune") as (stages, plan):
        late = plan.cells[1].id
        search = stages.race("search", plan.cells, {}, {late: OutOfTime()})
        confirm = stages.race("confirm", plan.cells, {}, {})
    assert search.results[late].ran_out_of_time and len(confirm.samples[late]) == 8
    results = [*search.results.values(), *confirm.results.values()]
    assert [result.run_id for result in results] == [run.info.run_id for run in here.runs()]
    assert here.statuses() == ["ok", "timeout", "ok", "ok"]


def test_stages_go_on_without_a_store_and_resume_uploads_them(here, capsys):
    def down():
        raise StoreError("The store is down.")

    with stages_in(here.folder / "multirun/tune", open_store=down) as (stages, plan):
        for name in ("search", "confirm"):
            stage = stages.race(name, plan.cells, {}, {})
        stages.conclude(Decision(model="m", wishes=Wishes(), pick=None, others=()))
    assert [(result.status, result.run_id) for result in stage.results.values()] == [("ok", "")] * 2
    folder = here.folder / "multirun/tune/1-search"
    assert f"is down. `duelbench resume {folder}` uploads this stage." in capsys.readouterr().out
    assert (folder / "report.html").exists() and not here.runs()
    here("resume", folder)
    assert here.statuses() == ["ok", "ok"]


def test_an_interrupted_race_keeps_its_folder_and_does_not_count(here, capsys):
    class InterruptingOnce(Observer):
        interrupts = True

        def loaded(self, cell, facts):
            if self.interrupts:
                self.interrupts = False
                raise KeyboardInterrupt

    (here.folder / ".duelbench").write_text("a file, where the list of sweeps would go")
    with stages_in(here.folder / "tune", InterruptingOnce()) as (stages, plan):
        with pytest.raises(KeyboardInterrupt):
            stages.race("search", plan.cells, {}, {})
        stages.race("confirm", plan.cells, {}, {})
    assert [race.folder for race in stages.races] == ["tune/2-confirm"]
    assert (here.folder / "tune/1-search/sweep.json").exists()
    assert "Cannot write .duelbench here" in capsys.readouterr().err
