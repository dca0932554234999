"""A handed-over ``predict.py`` in production: it is what was measured, and takes any file."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tiny_heads
import tiny_media
import tiny_odd
from scripts import Run, command, expected, handed_over, imported
from tiny_odd import LIMIT, TEXTS

from duelbench.measure.workers.process import Failure
from duelbench.portable.processor import safe_weight_bits

pytestmark = pytest.mark.slow


@pytest.fixture
def embedder():
    return handed_over("matryoshka", "texts", "framework=ort", "batch=4", "padding=sorted")


def test_embeddings_go_to_npy_with_the_chosen_prompt_and_their_line_numbers(embedder, tmp_path):
    out = tmp_path / "vectors.npy"
    done = command(embedder, ["", *TEXTS], "--prompt", "query", "--npy", out)
    np.testing.assert_allclose(np.load(out), expected("embeddings")["query"], atol=1e-4)
    assert done.stdout.splitlines()[3] == '{"line": 5, "row": 3}'
    assert f"24 inputs, and 1 empty lines skipped. 1 cut at {LIMIT} tokens." in done.stderr
    kept = out.read_bytes()
    assert "File exists" in command(embedder, TEXTS, "--npy", out).stderr
    assert out.read_bytes() == kept
    failed = command(embedder, [*['"ba"'] * 90, "[1]"], "--json", "--npy", tmp_path / "part.npy")
    assert "Error: line 91:" in failed.stderr and os.listdir(tmp_path) == ["vectors.npy"]


def test_the_script_reads_utf_16_in_gzip_and_names_the_line_that_is_no_text(embedder, tmp_path):
    files = {
        "clean.txt": b'"ba de"\n',
        "a.txt.gz": gzip.compress('"ba de"\r\n'.encode("utf-16")),
        "cp1252.txt": b'"ba"\n"d\xe9"\n',
        "half.txt": b'"ba"\n"de\\ud83d"\n',
        "lfs.txt": b"version https://git-lfs.github.com/spec/v1\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    code = f"""
 import contextlib, io, sys
 printed = []
 for name in {[str(tmp_path / name) for name in files]}:
  sys.argv = ["predict.py", "--json", name]
  try:
   with contextlib.redirect_stdout(out := io.StringIO()): predict.main()
   printed.append(out.getvalue())
  except SystemExit as refusal: printed.append(refusal.code)
 return printed"""
    clean, packed, other_encoding, half, pointer = imported(embedder, code)
    assert packed == clean and json.loads(clean)["embedding"]
    assert "line 2: it is not UTF-8" in other_encoding
    assert r"line 2: the text holds '\ud83d'" in half
    assert "line 1: the file is only a Git LFS pointer" in pointer


def test_it_answers_before_its_input_has_ended(embedder):
    words = [sys.executable, embedder / "predict.py", "/dev/stdin"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"ba de\n" * 80)
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["line"] == 1
        assert process.communicate()[0].count(b"\n") <= 79 and process.returncode == 0


def test_importing_it_leaves_the_callers_pytorch_on_and_refuses_what_is_no_list(embedder):
    code = f"""
 import transformers
 refusals = []
 for inputs, prompt in [("ba de", None), ([("ba", "de")], None), ([None], None), (["ba"], "q")]:
  try: predict.predict(inputs, prompt)
  except (TypeError, ValueError) as error: refusals.append(str(error))
 return transformers.is_torch_available(), refusals, predict.predict({TEXTS!r})"""
    has_pytorch, refusals, answers = imported(embedder, code, USE_TORCH="AUTO")
    causes = ("takes a list of inputs", "not a pair", "must be text", "no prompt named q")
    assert has_pytorch and all(c in said for c, said in zip(causes, refusals, strict=True))
    vectors = [one["embedding"] for one in answers]
    np.testing.assert_allclose(vectors, expected("embeddings")["document"], atol=1e-4)


def test_a_tagger_has_the_pipelines_scores_under_each_aggregation():
    folder, theirs = (
        handed_over("tagger", "texts", "framework=ort", "batch=8"),
        expected("entities"),
    )
    assert len({json.dumps(rows) for rows in theirs.values()}) == 5
    code = f"return {{one: predict.predict({TEXTS!r}, one) for one in {[*theirs]}}}"
    for strategy, answers in imported(folder, code).items():
        ours = [one for answer in answers for one in answer["entities"]]
        flat = [one for row in theirs[strategy] for one in row]
        assert [[one["label"], one["start"], one["end"]] for one in ours] == [o[:3] for o in flat]
        assert [one["score"] for one in ours] == pytest.approx([o[3] for o in flat], abs=1e-4)


def test_a_model_that_was_measured_on_pairs_takes_only_pairs():
    folder = handed_over("reranker", "pairs", "framework=ort", "dtype=int8")
    done = command(folder, ["ba\tde fo", "no tab"])
    (answer,) = map(json.loads, done.stdout.splitlines())
    assert answer["score"] == pytest.approx(1 / (1 + np.exp(-answer["logit"])))
    assert done.returncode == 1 and "line 2: this model takes a pair" in done.stderr
    (from_python,) = imported(folder, 'return predict.predict([("ba", "de fo")])')
    assert {"line": 1} | from_python == answer


def test_weights_of_8_bits_do_not_start_without_vnni():
    folder = handed_over("reranker", "pairs", "framework=ort", "dtype=int8")
    done = command(folder, ["ba\tde"], ONEDNN_MAX_CPU_ISA="AVX2")
    has_8_bits = safe_weight_bits() == 8 and os.uname().machine == "x86_64"
    assert ("without VNNI" in done.stderr, not done.stdout) == (has_8_bits, has_8_bits)


@pytest.mark.parametrize(
    ("keys", "sign"),
    [
        ("framework=openvino", "SHAPES = [[1, 5], [1, 5], [1, 5]]"),
        ("accelerator=compile options.dynamic=false", "shape[1] == 5"),
    ],
)
def test_rows_of_one_length_get_the_measured_shape_and_longer_ones_their_answers(
    tmp_path, keys, sign
):
    (data := tmp_path / "rows.txt").write_text("ba de fo\nki gu ba\n")
    run = Run(f"checkpoint={tiny_heads.home()}/classifier", f"data={data}", *keys.split())
    source = (run.hand_over(tmp_path / "out") / "predict.py").read_text()
    assert sign in source and "LEAST_LENGTH = 5 " in source and "LIMIT = 512" in source
    printed = command(tmp_path / "out", tiny_heads.TEXTS).stdout.splitlines()
    labels = [["no", "yes"].index(json.loads(line)["label"]) for line in printed]
    assert labels == tiny_heads.expected()["classifier"]


@pytest.mark.parametrize(
    ("name", "more"),
    [("no pad id", "batch=4"), ("unpooled prompt", "prompt=query"), ("slow tagger", "batch=4")],
)
def test_pytorchs_script_keeps_a_checkpoints_odd_settings(name, more):
    readme = (handed_over(name, "texts", more) / "README.md").read_text()
    assert "own answers on 17 rows, and those of" in readme


def test_clips_share_no_padding_where_the_model_would_hear_it(tmp_path):
    run = Run(f"checkpoint={tiny_odd.home()}/hears padding", "framework=ort", "batch=2")
    clips = sorted(map(str, (tiny_media.home() / "clips").iterdir()))[:4]
    code = f"return predict.predict({clips}), [predict.predict([one])[0] for one in {clips}]"
    together, alone = imported(run.hand_over(tmp_path / "out"), code)
    assert [one["score"] for one in together] == pytest.approx([one["score"] for one in alone])


def flip_a_bit(file):
    """In place, and so that its size and its mtime stay."""
    state, content = file.stat(), bytearray(file.read_bytes())
    content[len(content) * 3 // 4] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(state.st_atime_ns, state.st_mtime_ns))


def test_a_checkpoint_that_changed_after_the_run_is_refused_whatever_its_mtime(tmp_path):
    folder = shutil.copytree(tiny_odd.home() / "pickled layer", tmp_path / "model")
    run = Run(f"checkpoint={folder}", "seq_len=8")
    parts = {
        "model.safetensors": "weights",
        "2_Dense/pytorch_model.bin": "weights",
        "config.json": "labels or settings",
        "1_Pooling/config.json": "labels or settings",
        "tokenizer.json": "tokeniser or processor",
    }
    for name, part in parts.items():
        flip_a_bit(folder / name)
        with pytest.raises(Failure, match=f"the {part} of .* changed after the run"):
            run.hand_over(tmp_path / "out")
        flip_a_bit(folder / name)
    run.result = replace(run.result, facts={"head": "embedder"})  # as an earlier release's
    with pytest.raises(Failure, match="has no hash of"):
        run.hand_over(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_cached_graph_that_is_damaged_or_another_is_refused(tmp_path):
    keys = ["framework=ort", "dtype=int8", "options.fusions=true", f"cache_dir={tmp_path}/cache"]
    run = Run(f"checkpoint={tiny_heads.home()}/nli", "seq_len=8", *keys)
    graph = tmp_path / "cache/graphs" / run.result.facts["graph_id"] / "model.onnx"
    content, name = graph.read_bytes(), b"onnx.quantize"
    graph.write_bytes(content.replace(name, name.upper()))
    with pytest.raises(Failure, match=f"cached graph is damaged; delete {graph.parent}"):
        run.hand_over(tmp_path / "out")
    graph.write_bytes(content)
    run.result = replace(run.result, facts=run.result.facts | {"graph_digest": "another"})
    with pytest.raises(Failure, match="the graph that was measured is gone"):
        run.hand_over(tmp_path / "out")
    assert not (tmp_path / "out").exists()
