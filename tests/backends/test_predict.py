"""``task=predict`` on tiny checkpoints: their answers, and a sweep on a file from end to end."""

import csv
import io
import json

import numpy as np
import probe
import pytest
import tiny_heads
from place import PRESETS
from tiny_heads import BATCHINGS, KINDS, TEXTS, job

import duelbench
from duelbench.data.rows import Row
from duelbench.measure.checks import agreement, outputs

PLAIN = {"torch": "eager", "tf": "graph", "ort": "graph", "openvino": "graph"}
COMPILED = {"torch": ("torchscript", "compile"), "tf": ("eager", "xla"), "ort": (), "openvino": ()}
#: An export takes seconds, so the engines get one kind for each form of output.
EXPORTED = ("nli", "qa", "embedder")


@pytest.fixture(scope="module")
def made():
    return tiny_heads.home(), tiny_heads.expected()


@pytest.fixture(scope="module")
def found(made):
    home, answers = made[0], {}
    for framework, mode in PLAIN.items():
        names = EXPORTED if framework in ("ort", "openvino") else KINDS
        jobs = {(name, mode): job(home, name, mode) for name in names}
        jobs |= {
            ("embedder", m): job(home, "embedder", m, BATCHINGS[:1]) for m in COMPILED[framework]
        }
        if framework == "torch":
            jobs |= {(n, "damaged"): job(home, n, weights="random") for n in KINDS}
            jobs["masked", "seeded"] = job(home, "masked", rows=tiny_heads.SINGLE)
            jobs["nli", "cut"] = job(home, "nli", shapes=[(2, 10, "longest")])
            jobs["qa", "one text"] = job(home, "qa", rows=tiny_heads.SINGLE)
            jobs["embedder", "pair"] = job(home, "embedder", rows=tiny_heads.PAIRS)
            jobs["embedder", "plain"] = job(home, "embedder") | {"source": f"{home}/embedder-plain"}
        if framework == "ort":
            bound = {"backend": "bound_ort.Bound", "backend_path": str(PRESETS)}
            jobs["qa", "bound"] = job(home, "qa", mode, modes={"none": mode}, **bound)
        answers[framework] = probe.lazily(framework, jobs)
    return probe.flattened(answers)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "name", "mode"),
    [
        *((f, n, PLAIN[f]) for f in ("torch", "tf") for n in KINDS),
        *((f, n, PLAIN[f]) for f in ("ort", "openvino") for n in EXPORTED),
        *((f, "embedder", mode) for f, modes in COMPILED.items() for mode in modes),
    ],
)
def test_every_framework_and_batching_answers_as_the_pipeline_does(
    made, found, framework, name, mode
):
    probe.ok(shapes := found[framework, name, mode])
    assert len(shapes) == (len(BATCHINGS) if mode == PLAIN[framework] else 1)
    expected = made[1][name]
    assert len({json.dumps(answer) for answer in expected}) > 1
    for shape, reference in zip(shapes, found["torch", name, "eager"], strict=False):
        if name in ("embedder", "reranker"):
            np.testing.assert_allclose(shape["answers"], expected, atol=2e-4)
        else:
            assert shape["answers"] == expected
        assert outputs.output_error(shape["outputs"], reference["outputs"]) < 1e-4
        assert len(shape["latency_ms"]) == 2 * shape["timed_batches"]


@pytest.mark.slow
def test_the_binding_that_a_card_needs_gives_the_answers_of_a_plain_run(made, found):
    probe.ok(shapes := found["ort", "qa", "bound"])
    assert [shape["answers"] for shape in shapes] == [made[1]["qa"]] * len(BATCHINGS)


@pytest.mark.slow
def test_a_compiler_says_how_it_takes_lengths_that_vary(found):
    def shapes(framework, mode):
        return probe.ok(found[framework, "embedder", mode])["facts"]["shapes"]

    assert shapes("tf", "xla") == "buckets of 16"
    assert {shapes("torch", "compile"), shapes("tf", "graph"), shapes("ort", "graph")} == {
        "dynamic"
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTED)
@pytest.mark.parametrize("framework", ["ort", "openvino"])
def test_the_current_exporters_graph_of_each_head_is_the_one_that_runs(found, framework, name):
    assert {shape["facts"]["onnx_exporter"] for shape in found[framework, name, "graph"]} == {
        "dynamo"
    }


@pytest.mark.slow
def test_openvino_compiles_for_one_shape_where_the_rows_have_one(found):
    told = [shape["facts"]["shapes"] for shape in found["openvino", "nli", "graph"]]
    assert told == ["dynamic", "dynamic", "dynamic", "fixed"]


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_a_damaged_model_agrees_badly_and_a_sound_one_well(found, name):
    reference, sound = found["torch", name, "eager"][0], found["tf", name, "graph"][2]
    rows = [Row(number, (), None, 0) for number in range(len(TEXTS))]
    good, bad = (
        agreement.agreement_of(one["head"], rows, one["answers"], reference["answers"])
        for one in (sound, probe.ok(found["torch", name, "damaged"]))
    )
    assert good["agreement"] > 0.999
    assert bad["agreement_low"] <= bad["agreement"] <= bad["agreement_high"] < 0.9


@pytest.mark.slow
def test_the_same_seeded_words_are_masked_in_any_batch(found):
    first, *others = (shape["answers"] for shape in found["torch", "masked", "seeded"])
    assert [len(row) for row in first] == [max(1, round(0.15 * len(t.split()))) for t in TEXTS]
    assert others == [first] * 3


@pytest.mark.slow
def test_padding_and_cut_rows_are_counted(found):
    tokens = [len(text.split()) + 2 for text in TEXTS[:4]]
    shares = [one["readings"]["padding_share"] for one in found["torch", "classifier", "eager"]]
    longest = 1 - sum(tokens) / 4 / max(tokens)
    assert shares == pytest.approx([longest, 0, longest, 1 - sum(tokens) / 4 / 24])
    cut = sum(len(f"{a} {b}".split()) + 3 > 10 for a, b in tiny_heads.PAIRS)
    assert 0 < cut == probe.ok(found["torch", "nli", "cut"])["readings"]["cut_rows"] < len(TEXTS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "case", "words"),
    [("qa", "one text", "takes a pair"), ("embedder", "pair", "not a pair"),
     ("embedder", "plain", "knows no head of BertModel")],
)  # fmt: skip
def test_what_a_head_cannot_take_is_unsupported(found, name, case, words):
    (answer,) = found["torch", name, case]
    assert answer["status"] == "unsupported" and words in answer["reason"]


@pytest.mark.slow
@pytest.mark.charts
def test_a_file_is_raced_logged_reported_and_rerun_but_never_copied(here, made):
    home, expected = made
    labels = [1 - label if row < 3 else label for row, label in enumerate(expected["classifier"])]
    data = here.folder / "my texts.tsv"
    data.write_text("".join(f"{t}\t{n}\n" for t, n in zip(TEXTS, labels, strict=True)))
    done = here(
        f"checkpoint={home}/classifier", "task=predict", "data=my texts.tsv", "header=false",
        "columns=1", "labels=2", "padding=sorted", "batch=2,5", "across=batch", "seq_len=12",
        "measure.samples=60",
    )  # fmt: skip
    cut = sum(len(text.split()) > 10 for text in TEXTS)
    assert f"The first is '{TEXTS[0]}'" in done.text and f"cut {cut} of 30 rows" in done.text
    small, large = (run.data for run in here.runs())
    totals = []
    for run, batch in zip(here.runs(), (2, 5), strict=True):
        calls = list(csv.DictReader(io.StringIO(here.artifact(run, "samples.csv"))))
        times = np.reshape([float(call["latency_ms"]) for call in calls], (10, 30 // batch))
        totals.append(times.sum(axis=1))
        assert run.data.metrics["items_per_s"] == pytest.approx(300 / times.sum() * 1000)
        assert run.data.metrics["preprocess_ms"] > 0
    assert large.metrics["speedup"] == pytest.approx(np.median(totals[0] / totals[1]))
    assert small.metrics["timed_tokens"] == large.metrics["timed_tokens"]
    assert small.metrics["accuracy"] == large.metrics["accuracy"]
    typed = {"data": str(data), "columns": "1", "labels": "2", "header": "false"}
    assert small.params.items() >= (typed | {"padding": "sorted"}).items()
    other = duelbench.load_results(here.sweeps()[0], baseline="torch-eager@batch5")
    assert other.speedup[0] == pytest.approx(np.median(totals[1] / totals[0]))
    assert "Speed against agreement" in (here.sweeps()[0] / "report.html").read_text()
    for file in here.folder.rglob("*"):
        assert file == data or not file.is_file() or TEXTS[0].encode() not in file.read_bytes()

    again = ("rerun", here.runs()[0].info.run_id)
    moved = data.rename(here.folder / "moved.tsv")
    assert "Has it moved?" in here(*again, code=2).err
    here(*again, "data=moved.tsv", "seq_len=24", "dtype=bf16")
    new = here.runs()[-1].data
    assert new.params["data_digest"] == small.params["data_digest"]
    assert new.metrics["agreement_rows"] == 30 and new.tags["head"] == "classifier"
    assert new.metrics["accuracy"] - new.metrics["accuracy_change"] == pytest.approx(0.9)
    data.write_text(moved.read_text() + "ba be\t1\n")
    assert "has changed" in here(*again, code=2).err
    for result in here.sweeps()[0].glob("results/*/*/result.json"):
        result.unlink()
    assert "has changed" in here("resume", here.sweeps()[0], code=2).err


@pytest.mark.slow
def test_without_data_the_head_runs_on_random_ids(here, made):
    here(f"checkpoint={made[0]}/nli", "task=predict", "batch=2", "seq_len=8", "measure.samples=5")
    (run,) = (run.data for run in here.runs())
    assert run.tags["model_class"] == "BertForSequenceClassification"
    assert run.metrics["items_per_s"] == pytest.approx(2000 / run.metrics["latency_mean_ms"])
    assert "agreement" not in run.metrics
