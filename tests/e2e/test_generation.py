"""A chat model from its sweep to its script, its tune and its MLflow model."""

import json
import subprocess
import sys

import pytest
import shared
import tiny_decoders
import tiny_media
from tiny_decoders import NEW_TOKENS, PROMPTS

from duelbench.config.planning import plan_sweep
from duelbench.deploy.handing import hand_over
from duelbench.measure.checks.makers import Makers
from duelbench.measure.measuring import Observer, measure, open_pool
from duelbench.measure.workers.process import Failure
from duelbench.stats.analysis import results_of

pytestmark = pytest.mark.slow
QUICKLY = ("measure.samples=6", "measure.warmup=0", "threads=1", "time_rows=3")


def chatting(*keys):
    home = tiny_decoders.home()
    model = f"checkpoint={home / 'llama'}", f"data={home / 'prompts.txt'}"
    return [*model, "chat=true", f"new_tokens={NEW_TOKENS}", *keys]


def test_a_sweep_shows_both_parts_of_the_time_and_the_divergence_and_no_text(here):
    grid = "framework=torch,ort", "dtype=float32,int4_blocks", "judge_rows=20", "batch=3"
    done = here(*chatting("task=generate", *grid, *QUICKLY))
    plain, exact, lossy = (run.data for run in here.runs())
    assert {run.tags["verified_against"] for run in (plain, exact, lossy)} == {
        'pipeline("text-generation")'
    }
    assert exact.metrics["kl_divergence"] < 1e-6 and "first_departures" not in exact.tags
    low, value, high = (lossy.metrics[f"kl_divergence{end}"] for end in ("_low", "", "_high"))
    assert 1e-4 < low < value < high and lossy.metrics["agreement_rows"] == 20
    assert lossy.params["chat"] == "true" and "own do_sample would give" in lossy.tags["notes"]
    for text in (done.text, *(here("report", f"--format={f}").out for f in ("markdown", "html"))):
        assert "then tokens/s" in text and "items/s" not in text and "KL 0.0" in text
        assert lossy.tags["first_departures"].split(",")[0] in text
    first_row = (tiny_decoders.home() / "prompts.txt").read_text().splitlines()[0]
    stored = [file for file in here.sweeps()[0].rglob("*") if file.is_file()]
    assert not [file for file in stored if first_row.encode() in file.read_bytes()]


def measured(*keys):
    plan = plan_sweep(["task=generate", *QUICKLY, "judge_rows=2", *keys]).plan
    (race,) = measure(plan.cells, plan.settings)
    return race


@pytest.mark.parametrize(
    ("name", "keys", "pipeline"),
    [
        ("gpt2", ["seq_len=9", "prompt='ba: '"], "text-generation"),
        ("t5", [], "text2text-generation"),
    ],
)
def test_plain_texts_are_verified_against_their_pipeline(name, keys, pipeline):
    data = tiny_decoders.home() / "prompts.txt"
    (cell,) = measured(f"checkpoint={tiny_media.home() / name}", f"data={data}", *keys)
    assert (cell.status, cell.verified_against) == ("ok", f'pipeline("{pipeline}")')


def test_a_long_message_is_cut_and_its_template_is_not():
    (cell,) = measured(*chatting("seq_len=16", "prompt='ba: '"))
    assert cell.status == "ok" and cell.cut_rows > 50 and cell.verified_against != "nothing"
    (cell,) = measured(*chatting("seq_len=3"))
    assert cell.status == "unsupported" and "template leaves no room" in cell.reason


def test_another_text_than_the_pipelines_is_a_mismatch(monkeypatch):
    real = Makers.answers

    def with_another_last_token(*arguments):
        name, answers = real(*arguments)
        answers[-1]["answer"]["token_ids"][-1] += 1
        return name, answers

    monkeypatch.setattr(Makers, "answers", with_another_last_token)
    (cell,) = measured(*chatting())
    assert cell.status == "mismatch" and "token_ids differs" in cell.reason


def test_chat_is_refused_where_it_cannot_apply(here):
    assert "needs task=generate" in here("task=predict", "data=sample", "chat=true", code=2).err
    assert "chat=true needs data" in here("model=gpt2", "task=generate", "chat=true", code=2).err
    (cell,) = measured(f"checkpoint={tiny_media.home() / 'gpt2'}", "data=sample", "chat=true")
    assert cell.status == "unsupported" and "no chat template" in cell.reason


def handed_over(folder, *keys):
    plan = plan_sweep(["task=generate", *QUICKLY, "judge_rows=2", *keys]).plan
    with open_pool(plan.settings, Observer(), None) as pool:
        (race,) = measure(plan.cells, plan.settings, pool=pool)
        (result,) = results_of(race, plan.settings)
        return hand_over(plan.cells[0], result, pool, folder, [])


def script_of(*keys):
    def write(folder):
        handed_over(folder / "out", *chatting(*keys))

    return shared.folder(f"generator {keys}", write) / "out/predict.py"


def printed(script, texts, *flags, code=0):
    command = [sys.executable, script, "/dev/stdin", *flags]
    done = subprocess.run(command, input="\n".join(texts).encode(), capture_output=True)
    assert done.returncode == code, done.stderr
    return (done.stderr if code else done.stdout).decode()


@pytest.mark.parametrize("keys", [["framework=ort"], ["framework=ort", "batch=3"], ["batch=3"]])
def test_the_script_writes_what_transformers_does_and_stops_at_the_end_token(keys):
    script, texts = script_of(*keys), [text for (text,) in PROMPTS]
    answers = [json.loads(line) for line in printed(script, texts).splitlines()]
    assert [one["token_ids"] for one in answers] == tiny_decoders.expected()["llama"]
    assert all(one["has_ended"] for one in answers if len(one["token_ids"]) < NEW_TOKENS)
    assert not all(one["has_ended"] for one in answers)
    assert printed(script, texts, "--plain") == "".join(f"{one['text']}\n" for one in answers)
    requirements = (script.parent / "requirements.txt").read_text().lower()
    assert ("torch" in requirements) != ("framework=ort" in keys) and "jinja2" in requirements
    assert "Decoding is greedy" in (script.parent / "README.md").read_text()


def test_the_script_streams_without_pytorch_and_refuses_too_many_tokens():
    script = script_of("framework=ort")
    code = """
import sys
sys.modules["torch"] = None
import predict
steps, real = [], predict.Continuation.append
predict.Continuation.append = lambda *arguments: steps.append(real(*arguments))
predict.END_TOKENS.clear()
pieces = predict.stream("ba ku", new_tokens=60)
first = next(pieces)
assert len(steps) < 20
(whole,) = predict.predict(["ba ku"], new_tokens=60)
assert first + "".join(pieces) == whole["text"] and len(whole["token_ids"]) == 60
predict.predict(["ba", "ku " * 60], new_tokens=60)
assert predict.cut_rows == [1]
"""
    subprocess.run([sys.executable, "-B", "-c", code], cwd=script.parent, check=True)
    assert "from 1 to 127" in printed(script, ["ba"], "--new-tokens=128", code=1)


@pytest.mark.parametrize("key", ["dtype=int8", "accelerator=compile"])
def test_pytorchs_other_setups_are_handed_over_too(tmp_path, key):
    handover = handed_over(tmp_path / "out", *chatting(key))
    assert handover.checked_rows == 4 and handover.verified_against != "nothing"


def test_only_a_decoder_is_handed_over(tmp_path):
    with pytest.raises(Failure, match="it is an encoder-decoder"):
        handed_over(tmp_path / "out", f"checkpoint={tiny_media.home() / 't5'}", "data=sample")


@pytest.mark.charts
def test_tune_knows_a_decoder_and_logs_a_model_that_writes(here):
    keys = [key for key in chatting() if key.startswith(("checkpoint", "data"))]
    assert "int4 in blocks of 32" in here("tune", *keys, "--dry-run").text
    narrowly = "framework=ort", "dtype=int8_blocks,int4_blocks", "options.block_size=32"
    flags = ["--max-kl=0.002", "--max-first-token=5s", "--minutes=30", "--output=deploy"]
    done = here("tune", *chatting(*narrowly, "options.keep_int8=0", "threads=1"), *flags)
    decision = json.loads((here.folder / "deploy/decision.json").read_text())
    assert decision["in_words"] == "ONNX Runtime, int8 in blocks of 32"
    assert decision["kl_divergence"] < decision["kl_divergence_high"] <= 0.002
    assert decision["first_token_ms"] < decision["first_token_high_ms"]
    assert decision["wishes"]["min_agreement"] is None and "nats for a token" in done.text
    assert "KL divergence, nats" in here("report", "--format=html").out

    code = f"""
import json, mlflow, pandas
mlflow.set_tracking_uri("sqlite:///mlflow.db")
model = mlflow.pyfunc.load_model({decision["model_uri"]!r})
rows = pandas.DataFrame({{"text": ["ba ku", "de"]}})
print(model.predict(rows, params={{"new_tokens": 3}}).to_json(orient="records"))
"""
    served = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    lines = printed(here.folder / "deploy/predict.py", ["ba ku", "de"], "--new-tokens=3")
    by_script = [json.loads(line) for line in lines.splitlines()]
    assert [{"line": n} | one for n, one in enumerate(json.loads(served), 1)] == by_script
