"""The keys of a workload's data, and the rows that are drawn from it."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from duelbench.config import stored
from duelbench.config.planning import plan_sweep
from duelbench.core.formats import FORMAT
from duelbench.data import drawing, lines
from duelbench.errors import BadInput

CLEAN = 'text,label\nNA,0\nnull,1\n007,0\n"é, ""so""\nit goes",1\n'


def planned(name, content, *keys):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return plan_sweep(["checkpoint=org/name", "task=predict", f"data={name}", *keys])


def read(*arguments):
    return drawing.rows_of(planned(*arguments).plan.cells[0].workload)


@pytest.mark.slow
def test_one_column_of_text_needs_no_setting_and_a_pair_keeps_its_order(here):
    assert read("a.csv", "id,text\n1,a\n2,b\n").first.inputs == ("a",)
    assert read("a.txt", "\ufeffa, b\r\n\r\nc\u2028d\r\n").chosen[1].inputs == ("c\u2028d",)
    pair = planned("a.csv", "q,my context\na,b\n", "columns=['my context',1]")
    assert pair.notes == [
        "Read 1 row from column 2 'my context' and 1 'q' of a.csv. The first is 'b' and 'a'."
    ]


@pytest.mark.parametrize(
    ("name", "content", "keys", "words"),
    [
        ("a.csv", "good,1\nbad,0\n", "", "header=false"),
        ("a.csv", "q,c\na,b\n", "", "are: 1 'q', 2 'c'. Choose one with columns="),
        ("a.csv", CLEAN, "columns=txt", "columns=txt names no column. Its columns are: 1 'text'"),
        ("a.csv", CLEAN, "labels=3", "labels=3 names no column"),
        ("a.csv", CLEAN, "columns=1 labels=text", "the same column"),
        ("a.csv", "a,a\nb,c\n", "columns=a", "several columns"),
        ("a.csv", CLEAN, "batch=5", "more than the 4 rows"),
        ("a.csv", CLEAN, "task=forward", "takes no texts"),
        ("a.csv", CLEAN, "task=train", "takes no data"),
        ("a.csv", CLEAN, "data_digest=0123", "has changed"),
        ("a.csv", CLEAN, "encoding=zip", "Use an encoding such as cp1252"),
        ("a.txt", "a\n", "header=false", "CSV, TSV and .xlsx only"),
        ("a.csv", "text\n", "", "no rows"),
        ("a.jsonl", '{"n": 0}\n{"text": "a", "n": 1}\n', "", "no columns of text"),
        ("a.csv", "", "", "no rows"),
        ("a.csv", None, "", "no such file"),
    ],
)
def test_a_file_that_is_unclear_is_refused_with_the_cause(here, name, content, keys, words):
    with pytest.raises(BadInput) as refusal:
        if content is not None:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        task = [] if "task=" in keys else ["task=predict"]
        plan_sweep([*task, f"data={name}", *keys.split()])
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    "key", ["columns=a", "labels=a", "header=false", "encoding=cp1252", "padding=sorted"]
)
def test_a_key_of_the_data_is_refused_without_any(key):
    with pytest.raises(BadInput, match=f"{key} needs data"):
        plan_sweep(["task=predict", key])


def test_an_encoding_has_one_name_and_is_stored_in_format_10(here):
    sweep = planned("a.txt", "é\n\n".encode("cp1252"), "encoding=Windows-1252")
    assert sweep.notes[0].endswith("The first is 'é'.") and sweep.notes[1] == "Skipped 1 empty row."
    (cell,) = sweep.plan.cells
    assert cell.id == planned("a.txt", None, "encoding=1252").plan.cells[0].id
    config = stored.dump_cell(cell, sweep.plan.settings)
    assert (config["format"], stored.load_cell(config).workload.encoding) == (FORMAT, "cp1252")


def test_a_file_past_the_limit_is_refused_unread(here):
    with open("a.txt", "w") as file:
        file.truncate(lines.LARGEST_BYTES + 1)
    with pytest.raises(BadInput, match="the limit is 2 GB"):
        planned("a.txt", None)


@pytest.mark.slow
def test_an_id_follows_the_content_and_not_the_path(here):
    files = [("a.txt", "a\n"), ("b.txt", "a\n"), ("a.txt", "b\n")]
    first, moved, changed = (planned(*file).plan.cells[0].id for file in files)
    assert first == moved != changed


def test_padding_can_be_raced_and_be_the_baseline(here):
    keys = ("padding=sorted,longest", "across=padding", "baseline=padding=longest")
    cells = planned("sample", None, *keys).plan.cells
    assert [cell.label for cell in cells] == ["torch-eager@longest", "torch-eager@sorted"]
    assert cells[0].race_id == cells[1].race_id


@pytest.mark.slow
def test_a_large_file_is_sampled_evenly_by_the_seed_in_little_memory(here):
    Path("a.csv").write_text("text\n" + "".join(f"{'row ' * 50}{n}\n" for n in range(60_000)))
    other = read("a.csv", None, "seed=1")
    tracemalloc.start()
    found = read("a.csv", None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("a.csv").stat().st_size * 0.7
    assert (found.total, len(found.chosen)) == (60_000, 2000) and found.chosen != other.chosen
    assert np.mean([row.number for row in found.chosen]) == pytest.approx(30_000, rel=0.05)


@pytest.mark.parametrize(
    ("batches", "count"), [([1], 48), ([8], 160), ([3, 8], 168), ([512], 1536)]
)
def test_the_timed_rows_fill_whole_batches_and_are_as_long_as_all(here, batches, count):
    sizes = np.random.default_rng(0).gamma(2, 40, 2000).astype(int) + 1
    found = read("a.txt", "\n".join("a" * size for size in sizes))
    timed = found.timed(batches, seed=0)
    assert len(set(timed)) == count
    assert sizes[timed].mean() == pytest.approx(sizes.mean(), rel=0.02)
