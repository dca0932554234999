"""Pretrained weights, from folders that transformers itself wrote."""

import json
import shutil

import numpy as np
import pytest
import shared
import warm
from probe import SMALL, job, lazily, ok, run

from duelbench.core.inputs import random_ids
from duelbench.core.keys import Workload
from duelbench.measure.checks.outputs import output_error
from duelbench.protocol import packing

SAVE = """
import json, os, sys
import numpy as np, torch, transformers as t
from safetensors.torch import load_file, save_file

folder, configs, ids = sys.argv[1], json.loads(sys.argv[2]), torch.tensor(json.loads(sys.argv[3]))

def save(name, kind, auto, dtype=torch.float32, **options):
    model = auto.from_config(t.AutoConfig.for_model(**configs[kind])).eval().to(dtype)
    model.save_pretrained(f"{folder}/{name}", **options)
    both = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    hidden = model.float()(ids, output_hidden_states=True, **both)
    states = hidden.decoder_hidden_states if both else hidden.hidden_states
    np.save(f"{folder}/{name}.npy", states[-1].detach().numpy())

save("modèle (a)", "bert", t.AutoModelForMaskedLM)
save("sharded", "gpt2", t.AutoModelForCausalLM, max_shard_size="20KB")
save("pickled", "distilbert", t.AutoModel)
weights = load_file(path := f"{folder}/pickled/model.safetensors")
torch.save(weights, f"{folder}/pickled/pytorch_model.bin")
os.remove(path)
save("bfloat16", "gpt2", t.AutoModel, torch.bfloat16)
save("t5", "t5", t.AutoModelForSeq2SeqLM)
save("bart", "bart", t.AutoModelForSeq2SeqLM)
for name in ("incomplete", "empty", "remote"):
    save(name, "bert", t.AutoModel)
weights = load_file(path := f"{folder}/incomplete/model.safetensors")
save_file({k: v for k, v in weights.items() if "query" not in k}, path, {"format": "pt"})
os.remove(f"{folder}/empty/model.safetensors")
"""
REMOTE = """
import pathlib
from transformers import BertConfig, BertModel
pathlib.Path({marker!r}).touch()
class Config(BertConfig):
    model_type = "homemade"
class Model(BertModel):
    config_class = Config
"""
WHOLE = ["modèle (a)", "sharded", "pickled", "bfloat16", "t5", "bart"]
FRAMEWORKS = ["torch", "tf"]
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def pretrained(folder, **fields):
    return job(None, "eager", source=str(folder), weights="pretrained", **fields)


def save_in(folder):
    ids = random_ids(Workload(batch=2, seq_len=8), 200, None, is_check=True).token_ids
    warm.with_transformers("-c", SAVE, folder, json.dumps(SMALL), json.dumps(ids.tolist()))


@pytest.fixture(scope="module")
def folder():
    return shared.folder("checkpoints", save_in)


@pytest.fixture(scope="module")
def answers(folder):
    jobs = {name: pretrained(folder / name) for name in [*WHOLE, "incomplete", "empty"]}
    jobs["nowhere"] = pretrained("no-such/model")
    jobs["random"] = job(None, "eager", source=str(folder / "empty"))
    jobs["headless"] = pretrained(folder / "pickled", task="train")
    return {name: lazily(name, jobs, env=OFFLINE) for name in FRAMEWORKS}


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", WHOLE)
def test_the_saved_weights_are_the_ones_that_run(folder, answers, name, framework):
    outputs = ok(answers[framework][name])["outputs"]
    expected = np.load(folder / f"{name}.npy").ravel()
    assert packing.values_of(outputs["last_hidden_state"]) == pytest.approx(expected, abs=1e-4)
    assert output_error(outputs, ok(answers["torch"][name])["outputs"]) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_dropped_head_and_a_missing_pooler_are_named(answers, framework):
    notes = " ".join(ok(answers[framework]["modèle (a)"])["notes"])
    assert "head dropped (cls.predictions)" in notes and "no pooler" in notes
    assert ok(answers[framework]["sharded"])["notes"] == []


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("incomplete", "lacks 2 weights"),
        ("headless", "that task=train needs"),
        ("empty", "has no model.safetensors"),
        ("nowhere", "cannot read the checkpoint no-such/model"),
    ],
)
def test_missing_weights_are_never_made_up(answers, framework, name, reason):
    (answer,) = answers[framework][name]
    assert answer["status"] == "unavailable" and reason in answer["reason"]


@pytest.mark.slow
def test_random_weights_need_only_the_config(answers):
    assert output_error(*(ok(answers[name]["random"])["outputs"] for name in FRAMEWORKS)) < 1e-5


@pytest.mark.slow
def test_converting_a_pickle_keeps_pytorch_out_of_the_worker(answers):
    assert ok(answers["tf"]["pickled"])["modules"] == ["tensorflow"]


@pytest.mark.slow
def test_remote_code_runs_only_on_request(folder, tmp_path):
    remote, marker = shutil.copytree(folder / "remote", tmp_path / "remote"), tmp_path / "ran"
    config = json.loads((path := remote / "config.json").read_text())
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    path.write_text(json.dumps(config | {"model_type": "homemade", "auto_map": classes}))
    (remote / "own.py").write_text(REMOTE.format(marker=str(marker)))
    for framework in FRAMEWORKS:
        (answer,) = run(framework, pretrained(remote), env=OFFLINE)
        assert "trust_remote_code=true" in answer["reason"]
    assert not marker.exists()
    trusted = pretrained(remote, trust_remote_code=True)
    ok(run("torch", trusted, env={"HF_MODULES_CACHE": str(tmp_path / "modules")}, is_cold=True))
    assert marker.exists()
