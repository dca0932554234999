"""The views and links that a sweep leaves in its experiment."""

import json
import shutil
from dataclasses import replace

import pytest
from browsing import links_in
from synthetic import FOUR_SETUPS, STUDY, published, results_for, sweep_in

from duelbench.store import experiment, views
from duelbench.store.connection import MlflowClient, MlflowException

NOTE, VIEW = "mlflow.note.content", "mlflow.sharedViewState."


def tags_of(uri):
    return MlflowClient(uri).get_experiment_by_name("duelbench").tags


def chart_of(command):
    return views.views_of("s", results_for(command))[1]


@pytest.mark.slow
def test_only_the_latest_sweeps_keep_their_views_and_the_users_own_stay(here):
    oldest = published(sweep_in("first", "batch=1,2"), here.uri)
    client, own = MlflowClient(here.uri), "Our notes.\n\nSweep again (soon): ask [us](#/)"
    client.set_experiment_tag("1", NOTE, f"{tags_of(here.uri)[NOTE]}\n\n{own}")
    client.set_experiment_tag("1", f"{VIEW}mine", "{}")
    results = oldest.read().measured
    for number in range(experiment.MOST_SWEEPS + 3):
        later = [replace(r, sweep=f"3000-{number:02}") for r in results]
        experiment.add_sweep(client, here.uri, "1", later, "0" * 32)
    tags = tags_of(here.uri)
    assert len([name for name in tags if name.startswith(VIEW)]) == 2 * experiment.MOST_SWEEPS + 1
    assert f"{VIEW}mine" in tags and oldest.id not in str(tags)
    assert tags[NOTE].startswith(f"{own}\n\nSweep 3000-10 ")
    assert tags[NOTE].count("[Runs]") == experiment.MOST_SWEEPS
    assert max(map(len, tags.values())) <= 5000
    here("resume", "first")
    assert f"{VIEW}duelbench-{oldest.id}.chart" in (after := tags_of(here.uri))
    assert len(after) == len(tags)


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
def test_a_large_sweep_charts_one_model_and_length_and_says_so():
    chart = chart_of(STUDY)
    assert chart.detail == "model=bert-base-cased, seq_len=8"
    assert chart.state["searchFilter"].endswith("= 'bert-base-cased' and params.seq_len = '8'")
    assert [key["groupByData"] for key in chart.state["groupBy"]["groupByKeys"]] == ["setup"]


@pytest.mark.parametrize(
    ("command", "axis", "lines"),
    [
        ("framework=torch,tf", None, []),
        ("framework=torch,tf seq_len=8,16", "seq_len", ["setup"]),
        ("model=gpt2,ctrl batch=1,2 across=model,batch", "batch", ["setup", "model"]),
        ("model=gpt2 task=forward,train seed=0,1 batch=1,2", "batch", ["setup", "seed", "task"]),
    ],
)
def test_a_line_is_told_apart_by_all_else_that_was_swept(command, axis, lines):
    state = chart_of(command).state
    assert state["compareRunCharts"][0].get("selectedXAxisMetricKey") == axis
    assert [key["groupByData"] for key in state.get("groupBy", {}).get("groupByKeys", [])] == lines


@pytest.mark.slow
def test_whatever_else_was_swept_is_a_column():
    view = views.views_of("s", results_for(f"{FOUR_SETUPS} dtype=float32,bf16 env.A=0,1"))[0]
    assert view.state["selectedColumns"][3:5] == ["params.`dtype`", "params.`env.A`"]


@pytest.mark.slow
def test_a_name_that_no_filter_can_hold_is_charted_by_its_runs(here):
    grid = ["model=gpt2", 'model.name="it\'s",b,c', "batch=1,2", *FOUR_SETUPS.split()]
    sweep = published(sweep_in("s", grid), here.uri)
    state = json.loads(tags_of(here.uri)[f"{VIEW}duelbench-{sweep.id}.chart"])["state"]
    found = MlflowClient(here.uri).search_runs(["1"], json.loads(state)["searchFilter"])
    assert len(found) == 8 and len({run.data.params["model"] for run in found}) == 1
