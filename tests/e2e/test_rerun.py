import shlex
import shutil
import sys

import pytest
import yaml
from place import scripted

from duelbench.report.content import digits
from duelbench.store.mlflow.connection import MlflowClient


def reruns(here):
    return [run for run in here.runs() if "rerun_of" in run.data.tags]


@pytest.mark.slow
def test_a_filter_reruns_exactly_its_cells_without_the_old_folder(here):
    here(*scripted("batch=1,30", "replica=0,1", "memory_limit=200MB", mb_per_row=10))
    old = here.runs()
    shutil.rmtree("multirun")
    done = here("rerun", "--filter", "tags.status = 'oom'", "memory_limit=2GB", "--trust")
    new = reruns(here)
    assert [run.data.tags["rerun_of"] for run in new] == [run.info.run_id for run in old[2:]]
    assert [run.data.tags["cell_id"] for run in new] == [
        run.data.tags["cell_id"] for run in old[2:]
    ]
    assert [(r.data.tags["status"], r.data.tags["paired"]) for r in new] == [("ok", "true")] * 2
    assert (new[0].data.params["memory_limit"], new[0].data.metrics["samples"]) == ("2000MB", 8)
    assert [run.to_dictionary() for run in here.runs()[:4]] == [r.to_dictionary() for r in old]
    assert "30 x 8 scripted-eager-r1 oom" in done.text and "Same hardware" in done.text


@pytest.mark.slow
def test_ids_are_not_crossed_into_a_grid_and_the_baseline_is_kept_or_the_earliest(here):
    here(*scripted("batch=1,2", "accelerator=none,xla,compile", "baseline=xla"))
    ids = [run.info.run_id for run in here.runs()]  # xla, eager, compile; twice
    listed = here("rerun", ids[2], ids[0], ids[5], ids[4], "--trust", "--dry-run").out
    assert "would have 4 cells." in listed and ids[5] in listed and not reruns(here)
    here("rerun", ids[2], ids[0], ids[5], ids[4], "--trust")
    assert [(run.data.params["batch"], run.data.params["mode"], run.data.tags["baseline"])
            for run in reruns(here)] == [
        ("1", "xla", "scripted-xla"), ("1", "compile", "scripted-xla"),
        ("2", "eager", "scripted-eager"), ("2", "compile", "scripted-eager"),
    ]  # fmt: skip


@pytest.mark.slow
def test_the_description_reproduces_the_run_and_changes_are_named(here, monkeypatch):
    here(*scripted("mlflow.experiment=l'été"))
    (old,) = here.runs()
    command = shlex.split(old.data.tags["mlflow.note.content"].split("`")[1])
    monkeypatch.setenv("SCRIPTED_VERSION", "2.0")
    done = here(*command[1:], "--trust")
    (new,) = reruns(here)
    assert (new.data.tags["cell_id"], new.info.experiment_id) == (
        old.data.tags["cell_id"], old.info.experiment_id,
    )  # fmt: skip
    assert "version.scripted: 1.0 -> 2.0" in done.text


@pytest.mark.slow
@pytest.mark.charts
def test_a_rerun_stands_beside_its_original_in_every_report(here, monkeypatch):
    monkeypatch.setenv("SCRIPTED_CALL_MS", "10")
    here(*scripted("seq_len=8,99"))
    olds = here.runs()
    monkeypatch.setenv("SCRIPTED_CALL_MS", "40")
    done = here("rerun", *(run.info.run_id for run in olds), "--trust", "replica=1")
    new = reruns(here)[0]
    was, now = (run.data.metrics["latency_median_ms"] for run in (olds[0], new))
    assert new.data.metrics["original_median_ms"] == was
    assert new.data.metrics["median_change_pct"] == pytest.approx((now / was - 1) * 100)
    assert [run.info.run_name[:18] for run in reruns(here)] == [
        "1 re-run 1x8 scrip", "2 too_long re-run ",
    ]  # fmt: skip
    change = f"{new.data.metrics['median_change_pct']:.0f}% more time"
    texts = [done.text, here("report", "--format=markdown").text]
    texts.append((here.sweeps()[-1] / "report.html").read_text())
    shutil.rmtree("multirun")
    texts.append(here("report", new.info.run_id).text)
    for text in texts:
        assert digits.significant(was) in text and "replica: 0 -" in text
        assert change[:-5] in text and "original and re-run" in text


@pytest.mark.slow
def test_a_resumed_rerun_still_knows_its_originals(here):
    here(*scripted("batch=1,2"))
    here("rerun", "--filter", "tags.status = 'ok'", "--trust")
    shutil.rmtree(here.sweeps()[-1] / "results")
    assert "original and re-run" in here("resume", "--trust").text
    assert [run.data.metrics["original_median_ms"] for run in reruns(here)] == [
        run.data.metrics["latency_median_ms"] for run in here.runs()[:2]
    ]


@pytest.mark.slow
def test_groups_can_be_overridden(here):
    here(*scripted())
    run_id = here.runs()[0].info.run_id
    listed = here(
        "rerun", run_id, "device=gpu", "framework=tf", "model=gpt2", "batch=3", "--dry-run"
    )
    assert "1 re-run 3x8 tf-graph-cuda gpt2" in listed.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"framework": {"_target_": "os.system"}}, "import os.system"),
        ({"framework": {"path": "/somewhere"}}, "from /somewhere"),
        ({"python": sys.executable}, f"start {sys.executable}"),
        ({"trust_remote_code": True}, "trust_remote_code"),
        (
            {"model": {"config": {"model_type": "bert", "attn_implementation": "a/b"}}},
            "trust_remote",
        ),
    ],
)
def test_a_stored_config_chooses_no_code_without_consent(here, tmp_path, change, named):
    here(*scripted())
    (run,) = here.runs()
    config = yaml.safe_load(here.artifact(run, "config.yaml"))
    config["framework"] |= {
        "_target_": "duelbench.worker.backends.pytorch.TorchBackend",
        "path": None,
    }

    def store(config):
        MlflowClient(here.uri).log_text(run.info.run_id, yaml.safe_dump(config), "config.yaml")

    store(config)
    assert "would have 1 cell." in here("rerun", run.info.run_id, "--dry-run").out
    store(config | {k: config[k] | v if isinstance(v, dict) else v for k, v in change.items()})
    refusal = here("rerun", run.info.run_id, code=2).err
    beside = "framework.install=x", "interpreters.tf=/bin/sh", "trust_remote_code=false"
    if change != {"trust_remote_code": True}:
        assert named in here("rerun", run.info.run_id, *beside, code=2).err
    assert named in refusal and "--trust" in refusal and len(here.sweeps()) == 1


@pytest.mark.slow
def test_planning_starts_no_stored_interpreter_without_consent(here):
    python, started = here.folder / "python", here.folder / "started"
    python.write_text(f"#!/bin/sh\ntouch {shlex.quote(str(started))}\n")
    python.chmod(0o755)
    here(*scripted())
    (run,) = here.runs()
    config = yaml.safe_load(here.artifact(run, "config.yaml"))
    config["framework"] |= {"_target_": "duelbench.worker.backends.pytorch.TorchBackend"}
    config["framework"]["path"], config["model"]["source"] = None, "org/name"
    config |= {"checkpoint": "org/name", "python": str(python)}
    MlflowClient(here.uri).log_text(run.info.run_id, yaml.safe_dump(config), "config.yaml")
    again = ("rerun", run.info.run_id, "--dry-run")
    for typed in ("seq_len=16", "checkpoint=org/other", "data=null"):
        assert "--trust" in here(*again, typed, code=2).err
        assert not started.exists(), typed
    here(*again, "seq_len=16", "--trust")
    assert started.exists()


@pytest.mark.slow
def test_stored_text_is_not_interpolated(here, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    here(*scripted())
    (run,) = here.runs()
    config = yaml.safe_load(here.artifact(run, "config.yaml"))
    config["model"]["name"] = "${oc.env:SECRET}"
    MlflowClient(here.uri).log_text(run.info.run_id, yaml.safe_dump(config), "config.yaml")
    assert "${oc.env:SECRET}" in here("rerun", run.info.run_id, "--dry-run", "--trust").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either run ids or a filter"),
        (["abc"], "abc is no run id"),
        (["0" * 32], "there is no run"),
        (["--filter", "status = = oom"], "is not valid"),
        (["--filter", "tags.status = 'oom'"], "no cell's run matches"),
        (["0" * 32, "batch=1,2"], "one plain value"),
        (["0" * 32, "bach=1"], "Did you mean batch?"),
        (["0" * 32, "mlflow.tracking_uri=sqlite:///other.db"], "there is no MLflow store"),
    ],
)
def test_bad_selections(here, arguments, message):
    assert message in here("rerun", *arguments, code=2).err
