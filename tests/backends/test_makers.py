"""The reference is held against the code that a model's users run, and takes its settings."""

import json
import shutil

import pytest
import tiny_heads
import tiny_media
import tiny_odd
from tiny_odd import LIMIT, TEXTS

from duelbench.config.planning import plan_sweep
from duelbench.measure.checks import makers
from duelbench.measure.host import machine
from duelbench.measure.measuring import Observer, measure
from duelbench.stats.analysis import results_of

QUICK = ["measure.samples=1", "measure.warmup=0", "time_rows=1", "threads=1"]
ENCODE, CROSS = "SentenceTransformer.encode", "CrossEncoder.predict"
TEXT, IMAGE, AUDIO = (f'pipeline("{one}-classification")' for one in ("text", "image", "audio"))
TAGS = 'pipeline("token-classification")'


@pytest.fixture
def raced(tmp_path):
    def results(name, rows, *more, observer=None):
        if rows in ("images", "clips"):
            rows = tiny_media.home() / rows
        plan = plan_sweep([*tiny_odd.keys(name, rows), *QUICK, f"lock_dir={tmp_path}", *more]).plan
        races = measure(plan.cells, plan.settings, observer)
        return [result for race in races for result in results_of(race, plan.settings)]

    return results


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows", "more", "against"),
    [
        ("last position", "texts", "", TEXT),
        ("no pad id", "texts", "", TEXT),
        ("pads with its end mark", "texts", "", TEXT),
        ("other pad id", "pairs", "padding=max_length", TEXT),
        ("regression", "pairs", "", TEXT),
        ("unused token types", "pairs", "framework=torch,tf", TEXT),
        ("one logit", "texts", "prompt=ba:", TEXT),
        ("old reranker", "pairs", "", CROSS),
        ("reranker", "pairs", "padding=sorted", CROSS),
        ("tagger", "texts", "", TAGS),
        ("slow tagger", "texts", "", TAGS),
        ("windows", "pairs", "framework=torch,tf", 'pipeline("question-answering")'),
        ("masked", "texts", "", 'pipeline("fill-mask")'),
        ("short limit", "texts", "", ENCODE),
        ("matryoshka", "texts", "framework=torch,tf", ENCODE),
        ("unpooled prompt", "texts", "prompt=query framework=torch,tf", ENCODE),
        ("last token", "texts", "prompt=query", ENCODE),
        ("both ways", "texts", "accelerator=none,torchscript", ENCODE),
        ("pickled layer", "texts", "framework=torch,tf", ENCODE),
        ("one logit image", "images", "", IMAGE),
        ("many labels", "images", "", IMAGE),
        ("hears padding", "clips", "", AUDIO),
        ("takes a mask", "clips", "", AUDIO),
        ("spectrogram", "clips", "", AUDIO),
        ("whisper", "clips", "", AUDIO),
        ("w2v-bert", "clips", "batch=1", AUDIO),
    ],
)
def test_a_batch_has_the_answers_that_the_makers_give_row_by_row(raced, name, rows, more, against):
    results = raced(name, rows, *more.split(), *([] if "batch" in more else ["batch=8"]))
    told = {(result.status, result.reason, result.verified_against) for result in results}
    assert told == {("ok", "", against)}
    assert all(result.agreement > 0.9999 for result in results)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows", "cause"),
    [
        ("unread length", "texts", "it makes 9 tokens of it, and duelbench 140"),
        ("unread layer", "texts", "The inputs are the same, so the model or head differs"),
        ("hears padding", "clips", "padding changes this model's answers; use batch=1"),
    ],
)
def test_a_difference_fails_every_setup_and_names_its_cause(raced, name, rows, cause):
    for result in raced(name, rows, "batch=8", "padding=max_length", "dtype=float32,bfloat16"):
        assert result.status == "mismatch" and cause in result.reason and "row " in result.reason
        assert not result.timing and not any(text in result.reason for text in TEXTS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "more", "cause"),
    [
        ("setfit", "batch=1", "is a SetFit classifier"),
        ("last token", "prompt=querry", "no prompt named querry. It has document, query"),
        ("tagger", "prompt=ba:", "would tag the prompt too"),
    ],
)
def test_what_would_be_answered_wrongly_is_refused_by_name(raced, name, more, cause):
    (result,) = raced(name, "texts", more)
    assert result.status == "unsupported" and cause in result.reason


@pytest.mark.slow
def test_a_model_of_timm_names_the_package_that_it_needs(here):
    (folder := here.folder / "model").mkdir()
    config = {"architecture": "resnet18", "num_classes": 9, "pretrained_cfg": {"tag": "a"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").touch()
    assert "pip install timm" in here("checkpoint=./model", "task=predict", code=1).text
    assert here.statuses() == ["unavailable"]


@pytest.mark.slow
def test_rows_are_cut_only_at_the_models_limit_unless_a_length_is_typed(raced):
    lengths = [len(text.split()) * 3 // 2 + 2 for text in TEXTS]
    (own,), (typed,) = raced("matryoshka", "texts"), raced("matryoshka", "texts", "seq_len=12")
    assert own.cut_rows == sum(length + 1 > LIMIT for length in lengths) == 1
    assert own.recut_rows is own.cut_agreement is None and "seq_len" not in own.params
    assert typed.recut_rows == typed.cut_agreement_rows == sum(n + 1 > 12 for n in lengths)
    assert typed.cut_agreement_low < typed.cut_agreement < 0.99 and typed.agreement == 1
    assert typed.cut_neighbour_overlap < 0.99 and typed.verified_against == ENCODE


@pytest.mark.slow
def test_one_process_answers_for_all_races_and_has_ended_before_a_model_loads(raced, monkeypatch):
    started, reply_from = [], makers.Makers._reply_from

    def watched(*arguments):
        before = set(machine.workers)
        reply = reply_from(*arguments)
        started.append(machine.workers == before and not loaded)
        return reply

    class Watcher(Observer):
        def loaded(self, cell, facts):
            loaded.append(cell)

    loaded = []
    monkeypatch.setattr(makers.Makers, "_reply_from", watched)
    results = raced("one logit", "texts", "batch=1,4", observer=Watcher())
    assert started == [True] and loaded and {r.verified_against for r in results} == {TEXT}


@pytest.mark.slow
def test_where_no_outside_code_answers_the_run_says_so(raced, monkeypatch):
    (seeded,) = raced("one logit", "texts", "weights=random")
    assert seeded.verified_against == "nothing" and "weights are random" in seeded.notes[-1]
    missing = {"status": "unavailable", "reason": "it has no module x", "missing": "package"}
    monkeypatch.setattr(makers.Makers, "_reply_from", lambda *_: missing)
    (lacking,) = raced("one logit", "texts")
    assert lacking.verified_against == "nothing"
    assert any("no module x" in one and "pip install" in one for one in lacking.warnings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [("unread layer", 1, f"is not that of {ENCODE}"), ("too new", 2, "later_setting")],
)
def test_tune_hands_nothing_over_that_its_makers_do_not_confirm(here, name, code, cause):
    done = here("tune", *tiny_odd.keys(name), "accelerator=eager", "-o", "out", code=code)
    assert cause in done.text and not (here.folder / "out").exists()


@pytest.mark.slow
def test_a_rerun_says_when_the_weights_have_changed(here):
    folder = shutil.copytree(tiny_heads.home() / "nli", here.folder / "model")
    here("checkpoint=./model", "task=predict", "seq_len=8", "measure.samples=2")
    again = ("rerun", here.runs()[0].info.run_id)
    (folder / "notes.txt").write_text("no part of the model")
    assert "changed" not in here(*again).text
    weights = bytearray((folder / "model.safetensors").read_bytes())
    weights[-2] ^= 1
    (folder / "model.safetensors").write_bytes(weights)
    assert "the weights changed" in here(*again).text
