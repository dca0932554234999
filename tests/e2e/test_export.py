"""A handed-over folder answers as the setup that was measured, for every head and engine."""

import json
import os
import subprocess
import sys
import tempfile

import pytest
import shared
import tiny_heads
import tiny_media
from place import scripted

from duelbench.config.planning import plan_sweep
from duelbench.deploy import checking, script
from duelbench.deploy.handing import hand_over
from duelbench.measure.host import machine
from duelbench.measure.measuring import Observer, measure, open_pool
from duelbench.measure.workers.pool import ALL_SHORTCUTS, Shortcuts
from duelbench.measure.workers.process import Failure
from duelbench.stats.analysis import results_of

#: Each head once, and between them each way of running.
CASES = {
    "nli": "accelerator=torchscript options.freezing=true batch=4",
    "multi": "dtype=bfloat16 options.attention=eager threads=1",
    "reranker": "dtype=int8 batch=4 padding=max_length seq_len=24",
    "entities": "framework=ort options.fusions=true dtype=int8 batch=4",
    "qa": "batch=3",
    "masked": "accelerator=compile",
    "embedder": "batch=4 padding=sorted",
    "resnet": "framework=openvino options.performance_hint=throughput batch=4",
    "ctc": "batch=2",
}
#: A script holds each of these if it has that key, and not otherwise.
SIGNS = {
    "accelerator=torchscript": "torch.jit.load",
    "accelerator=compile": "torch.compile(forward, dynamic=True",
    "dtype=bfloat16": "torch.bfloat16",
    "options.attention=eager": "attn_implementation='eager'",
    "options.performance_hint=throughput": "'THROUGHPUT'",
    "framework=ort": "ort.InferenceSession",
    "framework=openvino": "SHAPES = [[",
    "padding=max_length": "LEAST_LENGTH = 24",
    "padding=sorted": "Rows of like length share",
    "seq_len=24": "LIMIT = 24",
    "threads=1": "set_num_threads(1)",
    **{f"batch={batch}": f"BATCH = {batch}\n" for batch in (2, 3, 4)},
}


def checkpoint_and_data(name):
    if name in tiny_media.KINDS:
        home = tiny_media.home()
        return [f"checkpoint={home / name}", f"data={home / tiny_media.KINDS[name][1]}"]
    rows = tiny_heads.KINDS[name][2]

    def write(folder):
        lines = (json.dumps(dict(zip("ab", row, strict=False))) + "\n" for row in rows)
        (folder / "rows.jsonl").write_text("".join(lines))

    data = shared.folder(f"rows of {name}", write) / "rows.jsonl"
    columns = "columns=[a,b]" if len(rows[0]) == 2 else "columns=a"
    return [f"checkpoint={tiny_heads.home() / name}", f"data={data}", columns]


def handed_over(name, keys, folder):
    quick = ["task=predict", "measure.samples=2", "measure.warmup=0"]
    plan = plan_sweep([*checkpoint_and_data(name), *quick, *keys]).plan
    with open_pool(plan.settings, Observer(), None) as pool:
        pool.shortcuts = ALL_SHORTCUTS
        (race,) = measure(plan.cells, plan.settings, pool=pool)
        (result,) = results_of(race, plan.settings)
        assert result.status == "ok", result.reason
        return hand_over(plan.cells[0], result, pool, folder, ["A *sentence*."])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_script_answers_as_the_setup_does(name, tmp_path, monkeypatch):
    seen, printed_by = {}, checking.printed_by

    def watched(file, rows, *rest):
        seen["lines"], seen["printed"] = rows, printed_by(file, rows, *rest)
        return seen["printed"]

    monkeypatch.setattr(checking, "printed_by", watched)
    keys = CASES[name].split()
    if "threads=1" not in keys:
        keys.append("threads=2")
    handover = handed_over(name, keys, folder := tmp_path / "out")
    assert sorted(os.listdir(folder)) == ["README.md", "model", "predict.py", "requirements.txt"]
    source = (folder / "predict.py").read_text()
    assert {key for key, sign in SIGNS.items() if sign in source} == SIGNS.keys() & keys
    assert "import duelbench" not in source and "from duelbench" not in source
    is_pytorch = not any(key.startswith("framework=") for key in keys)
    assert any("torch" in line for line in handover.script.requirements) == is_pytorch
    assert ("quantize_(model" in source) == (is_pytorch and "dtype=int8" in keys)
    if "framework=ort" in keys:  # whose fusions and int8 are in the file, and not in the script
        assert b"QAttention" in (folder / "model/model.onnx").read_bytes()
    assert ('backend="pil"' in source) == (name == "resnet")
    assert handover.checked_rows == len(seen["printed"]) == len(seen["lines"]) > 5
    assert handover.verified_against.startswith(("pipeline", "SentenceTransformer"))
    assert [one.pop("line") for one in seen["printed"]] == [*range(1, handover.checked_rows + 1)]
    assert seen["printed"][0].keys() == handover.script.kind.prints.keys()
    assert len(set(map(json.dumps, seen["printed"]))) > 1  # or any script would pass
    for line, answer in zip(seen["lines"], seen["printed"], strict=True):
        spans = answer.get("entities", [answer] if name == "qa" else [])
        text = line[1] if name == "qa" else line
        for span in spans:  # each word is one token
            assert text[span["start"] : span["end"]] == span["text"]
            assert len(span["text"].split()) == span["tokens"][1] - span["tokens"][0] + 1


@pytest.mark.slow
def test_a_script_from_beside_torchvision_never_resizes_images_without_it(tmp_path):
    """Here torchvision is only listed as installed, so the script is as on a machine without it."""
    (listed := tmp_path / "torchvision-1.0.dist-info").mkdir()
    (listed / "METADATA").write_text("Name: torchvision\nVersion: 1.0\n")
    with pytest.raises(Failure, match="No module named 'torchvision'"):
        handed_over("resnet", [f"env.PYTHONPATH={tmp_path}"], tmp_path / "out")


@pytest.fixture(scope="module")
def exported(empty_store):
    """A run without data, in a project whose path and variable would break careless code."""
    return shared.folder("it's here", lambda project: export_in(project, empty_store)) / "out"


def export_in(project, empty_store):
    (project / "mlflow.db").write_bytes(empty_store.read_bytes())

    def duelbench(*words, code=0):
        command = [sys.executable, "-m", "duelbench", *words, "lock_dir=locks"]
        done = subprocess.run(command, cwd=project, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done

    keys = ["framework=openvino", "task=predict", "seq_len=16", "threads=1", "measure.samples=2"]
    duelbench(
        f"checkpoint={tiny_heads.home()}/classifier", *keys, "env.ODD='\"]; raise SystemExit #'"
    )
    (run_id,) = (path.parents[1].name for path in project.glob("mlruns/*/artifacts/config.yaml"))
    assert "--trust" in duelbench("export", run_id, "out", code=2).stderr
    said = duelbench("export", run_id, "out", "--trust").stdout
    assert 'those of pipeline("text-classification") on 16' in said


def predicted(folder, content, *flags):
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        command = [sys.executable, *flags, folder / "predict.py", file.name]
        return subprocess.run(command, capture_output=True, text=True, cwd="/")


@pytest.mark.slow
def test_export_gives_the_makers_answers_without_pytorch_or_duelbench(exported):
    done = predicted(exported, "\n".join(tiny_heads.TEXTS).encode(), "-X", "importtime")
    labels = [json.loads(line)["label"] for line in done.stdout.splitlines()]
    expected = tiny_heads.expected()["classifier"]
    assert labels == [["no", "yes"][number] for number in expected]
    imported = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert "openvino" in imported and not imported & {"torch", "duelbench", "tensorflow"}
    assert "'INFERENCE_NUM_THREADS': 1," in (exported / "predict.py").read_text()


@pytest.mark.slow
def test_the_script_reads_a_file_as_people_save_it(exported):
    clean = predicted(exported, b"ba de\nfo gu ki\n").stdout
    assert clean.count("\n") == 2
    assert predicted(exported, b"\xef\xbb\xbfba de\r\nfo\tgu ki").stdout == clean
    assert predicted(exported, b"ba de\n\nfo gu ki\n").stdout == clean.replace(": 2,", ": 3,")
    assert "holds no input" in predicted(exported, b"\n").stderr
    done = predicted(exported, "ba de\n".encode("utf-16-le"))
    assert (done.returncode, done.stdout) == (1, "") and "Save it as UTF-8" in done.stderr


@pytest.mark.slow
def test_a_script_that_fails_leaves_nothing(tmp_path, monkeypatch):
    wrong = 'print(\'{"label": "no", "score": 1}\\n\' * 17, end=\'\')'
    monkeypatch.setattr(script.Script, "programs", lambda _: {"predict.py": wrong})
    with pytest.raises(Failure, match="is not that of the measured setup"):
        handed_over("classifier", [], tmp_path / "out")
    assert not os.listdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("is_hurried", [False, True])
def test_only_a_hurried_pool_keeps_a_tokeniser_in_memory_while_models_load(is_hurried):
    plan = plan_sweep([f"checkpoint={tiny_heads.home()}/qa", "task=predict"]).plan
    before = set(machine.workers)
    with open_pool(plan.settings, Observer(), None) as pool:
        pool.shortcuts = Shortcuts(keep_encoders=is_hurried)
        assert (
            pool.ask_encoder(plan.cells[0], "survey", packages=[])["head"] == "question answering"
        )
        assert len(machine.workers - before) == is_hurried
    assert machine.workers == before


@pytest.mark.slow
def test_export_refuses_what_it_cannot_hand_over(here):
    here(*scripted())
    summary = next(r for r in here.all_runs() if "status" not in r.data.tags).info.run_id
    assert "task=forward" in here("export", here.runs()[0].info.run_id, "out", code=2).err
    assert "not a cell's run" in here("export", summary, "out", code=2).err
    assert "no run id" in here("export", "abc", "out", code=2).err
    assert not (here.folder / "out").exists()
