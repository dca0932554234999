"""The views and links that a sweep leaves in its experiment."""

import json
import shutil
from dataclasses import replace

import pytest
from browsing import links_in
from synthetic import FOUR_SETUPS, published, sweep_in

from duelbench.store.mlflow import experiment
from duelbench.store.mlflow.connection import MlflowClient, MlflowException

NOTE, VIEW = "mlflow.note.content", "mlflow.sharedViewState."


def tags_of(uri):
    return MlflowClient(uri).get_experiment_by_name("duelbench").tags


def listed(tags):
    """The views in MLflow's menu."""
    return [name for name in tags if name.startswith(VIEW) and "name" in json.loads(tags[name])]


@pytest.mark.slow
def test_every_sweep_keeps_its_views_the_latest_are_listed_and_the_users_own_stay(here):
    oldest = published(sweep_in("first", "batch=1,2"), here.uri)
    chart = f"{VIEW}duelbench-{oldest.id}.chart"
    state = json.loads(tags_of(here.uri)[chart])["state"]
    client, own = MlflowClient(here.uri), "Our notes.\n\nSweep again (soon): ask [us](#/)"
    client.set_experiment_tag("1", NOTE, f"{tags_of(here.uri)[NOTE]}\n\n{own}")
    client.set_experiment_tag("1", f"{VIEW}mine", "{}")
    results = oldest.read().measured
    for number in range(experiment.MOST_SWEEPS + 3):
        later = [replace(r, sweep=f"3000-{number:02}") for r in results]
        experiment.add_sweep(client, here.uri, "1", later, "0" * 32)
    tags = tags_of(here.uri)
    assert len(listed(tags)) == 2 * experiment.MOST_SWEEPS
    assert tags[f"{VIEW}mine"] == "{}" and tags[chart] == state and oldest.id not in tags[NOTE]
    assert tags[NOTE].startswith(f"{own}\n\n{experiment.HEADING}\n\nSweep 3000-10 ")
    assert tags[NOTE].count("[Runs]") == experiment.MOST_SWEEPS
    assert max(map(len, tags.values())) <= 5000
    here("resume", "first")
    assert chart in listed(after := tags_of(here.uri)) and after.keys() == tags.keys()
    assert after[NOTE].startswith(f"{own}\n\n{experiment.HEADING}\n\nSweep {oldest.id} ")


@pytest.mark.slow
def test_a_store_that_refuses_the_views_loses_no_result_and_gets_plain_links(
    here, server, monkeypatch
):
    def refuse(*_):
        raise MlflowException("Permission denied")

    monkeypatch.setattr(MlflowClient, "set_experiment_tag", refuse)
    sweep = published(sweep_in("s", "batch=1,2"), server.uri)
    shutil.rmtree("s")
    done = here("ui", sweep.id, f"mlflow.tracking_uri={server.uri}")
    assert "columns and chart were not saved" in done.err and "Permission denied" in done.err
    assert sweep.id in links_in(done.out.splitlines())["Runs"] and "viewState" not in done.out


@pytest.mark.parametrize("name", ["0" * 32, "20260101-000000-abcdef"])
def test_ui_names_a_run_or_sweep_that_is_not_there(here, name):
    assert name in here("ui", name, code=2).err


@pytest.mark.slow
def test_a_name_that_no_filter_can_hold_is_charted_by_its_runs(here):
    grid = ["model=gpt2", 'model.name="it\'s",b,c', "batch=1,2", *FOUR_SETUPS.split()]
    sweep = published(sweep_in("s", grid), here.uri)
    state = json.loads(tags_of(here.uri)[f"{VIEW}duelbench-{sweep.id}.chart"])["state"]
    found = MlflowClient(here.uri).search_runs(["1"], json.loads(state)["searchFilter"])
    assert len(found) == 8 and len({run.data.params["model"] for run in found}) == 1
