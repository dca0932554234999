"""The real frameworks, from the command line to the store."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import warm
import yaml
from place import PRESETS, ROOT
from probe import TRANSFORMERS_4

from duelbench.store.mlflow.connection import MlflowClient

STUDY_PARAMETERS = {
    "bert-base-cased": 108_310_272, "distilbert-base-uncased": 66_362_880,
    "roberta-base": 124_645_632, "gpt2": 124_439_808, "distilgpt2": 81_912_576,
    "openai-gpt": 116_534_784, "xlnet-base-cased": 116_718_336, "xlm-mlm-en-2048": 667_088_896,
    "transfo-xl-wt103": 283_885_936, "ctrl": 1_637_718_016,
}  # fmt: skip
COUNT = """
import json, sys
import torch, transformers as t
with torch.device("meta"):
    models = [t.AutoModel.from_config(t.AutoConfig.for_model(**c)) for c in json.loads(sys.argv[1])]
print(json.dumps([sum(weight.numel() for weight in model.parameters()) for model in models]))
"""
SAVE = """
import sys
import transformers as t
config = t.BertConfig(vocab_size=99, hidden_size=24, num_hidden_layers=1, intermediate_size=48)
t.BertForSequenceClassification(config).save_pretrained(sys.argv[1])
"""


@pytest.mark.slow
def test_the_presets_are_full_size():
    presets = [
        yaml.safe_load((ROOT / f"conf/model/{name}.yaml").read_text()) for name in STUDY_PARAMETERS
    ]
    configs = json.dumps([preset["config"] for preset in presets])
    counted = warm.with_transformers("-c", COUNT, configs, python=TRANSFORMERS_4).splitlines()[-1]
    assert json.loads(counted) == list(STUDY_PARAMETERS.values())


@pytest.mark.slow
def test_both_frameworks_offline_with_every_status_that_is_an_answer(here, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    grid = "framework=torch,tf model=tiny-bert batch=1,4000,2 seq_len=512,513 threads=1"
    done = here("-m", *grid.split(), "memory_limit=1.5GB", "measure.samples=6")
    fits, too_long = ["ok"] * 2, ["too_long"] * 2
    assert here.statuses() == fits + too_long + ["oom"] * 2 + too_long + fits + too_long
    theirs, ours = (run.data for run in here.runs()[:2])
    assert (theirs.params["mode"], ours.params["mode"]) == ("eager", "graph")
    assert 0 < ours.metrics["output_error"] < 1e-5 < ours.metrics["latency_std_ms"]
    assert "version.torch" in theirs.tags and "version.torch" not in ours.tags
    assert "tensorflow" not in done.text.lower()
    assert not {"torch", "tensorflow", "transformers"} & sys.modules.keys()


@pytest.mark.slow
def test_adaptive_sampling_with_onnx_runtime_in_the_race(here):
    here("framework=torch,ort", "model=tiny-bert", "seq_len=16", "measure.max_seconds=1")
    theirs, ours = (run.data for run in here.runs())
    assert here.statuses() == ["ok", "ok"] and ours.params["measure.samples"] == "adaptive"
    assert "version.onnxruntime" in ours.tags and 0 < ours.metrics["output_error"] < 1e-5
    turns = [
        {line.split(",")[1] for line in here.artifact(run, "samples.csv").splitlines()[1:]}
        for run in here.runs()
    ]
    assert turns[0] == turns[1] and theirs.metrics["samples"] >= len(turns[0]) >= 6
    assert ours.metrics["speedup_low"] <= ours.metrics["speedup"] <= ours.metrics["speedup_high"]


@pytest.mark.slow
def test_training_in_both_frameworks(here):
    here("framework=torch,tf", "model=tiny-gpt2", "task=train", "seq_len=8", "measure.samples=6")
    ours = here.runs()[1].data
    assert here.statuses() == ["ok", "ok"] and ours.params["task"] == "train"
    assert ours.metrics["output_error"] < 1e-5 and ours.tags["reference"] == "torch-eager"
    assert (ours.metrics["samples"], ours.tags["paired"]) == (6, "true")


@pytest.mark.slow
def test_pretrained_weights_with_each_kind_of_attention(here):
    warm.with_transformers("-c", SAVE, "saved")
    grid = "checkpoint=saved framework=torch,tf options.attention=eager,sdpa measure.samples=6"
    assert "head dropped" in here(*grid.split(), "seq_len=8").text
    runs = [run.data for run in here.runs()]
    assert [(run.tags["setup"], run.tags["attention"]) for run in runs] == [
        ("torch-eager-attention.eager", "eager"), ("torch-eager-attention.sdpa", "sdpa"),
        ("tf-graph", "eager"),
    ]  # fmt: skip
    assert {(run.params["weights"], run.tags["status"]) for run in runs} == {("pretrained", "ok")}
    assert 0 < runs[2].metrics["output_error"] < 1e-5


@pytest.mark.slow
def test_without_a_gpu_cuda_is_unavailable_and_not_the_cpu(here, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = here("framework=torch,tf", "model=tiny-bert", "device=cuda", code=1)
    assert here.statuses() == ["unavailable"] * 2 and "sees no CUDA device" in done.text


def mlflow_run(here, *arguments):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        [sys.executable, "-m", "mlflow", "run", ROOT, "--env-manager=local", *arguments],
        env=os.environ | {"PATH": path, "MLFLOW_TRACKING_URI": here.uri},
        check=True,
    )


@pytest.mark.slow
def test_mlflow_run_uses_the_callers_store_experiment_and_run(here):
    free = f"measure.samples=2 hydra.sweep.dir='{here.folder}/my sweep' lock_dir={here.folder}"
    parameters = [
        "framework=torch,tf",
        "batch=1,2",
        "model=tiny-bert",
        f"overrides={free} -cd {PRESETS}",
    ]
    mlflow_run(here, "--experiment-name=mine", *(f"-P{parameter}" for parameter in parameters))
    assert here.statuses() == ["ok"] * 4
    mine = MlflowClient(here.uri).get_experiment_by_name("mine").experiment_id
    assert [run.info.experiment_id for run in here.all_runs()] == [mine] * 5
    (summary,) = (run for run in here.all_runs() if "status" not in run.data.tags)
    assert summary.data.tags["mlflow.project.entryPoint"] == "main"
    assert summary.data.tags["sweep"] == here.runs()[0].data.tags["sweep"]
    assert (here.folder / "my sweep/sweep.json").exists()
