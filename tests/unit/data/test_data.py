"""The keys of a workload's data, and the figures that are made of its rows."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from place import scripted

from duelbench.config import stored
from duelbench.config.planning import plan_sweep
from duelbench.core.formats import FORMAT
from duelbench.core.keys import Workload
from duelbench.core.results import Readings, Sample
from duelbench.data import rows
from duelbench.errors import BadInput
from duelbench.measure.checks import agreement
from duelbench.measure.workers.process import Failure
from duelbench.stats import drift, passes, shares

CLEAN = 'text,label\nNA,0\nnull,1\n007,0\n"é, ""so""\nit goes",1\n'


def planned(name, content, *keys):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return plan_sweep(["checkpoint=org/name", "task=predict", f"data={name}", *keys])


def read(*arguments):
    return rows.rows_of(planned(*arguments).plan.cells[0].workload)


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
        file.truncate(rows.LARGEST_BYTES + 1)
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


def test_lengths_that_vary_are_neither_spread_nor_drift():
    samples = [Sample(0, turn, ms) for turn in range(40) for ms in (1.0, 1.0, 10.0)]
    readings = Readings(timed_rows=6, timed_tokens=60)
    timing = passes.timing_of(samples, readings, Workload(batch=2, new_tokens=None))
    assert (timing.latency_std_ms, drift.of_latency(passes.evened(samples, readings))) == (0, 0)
    assert (timing.latency_median_ms, timing.latency_mean_ms, timing.latency_p95_ms) == (1, 4, 10)
    assert (timing.items_per_s, timing.tokens_per_s) == pytest.approx((500, 5000))


@pytest.mark.slow
def test_a_backend_that_knows_nothing_of_heads_refuses_to_predict(here):
    assert "does not run task=predict" in here(*scripted("task=predict")).text
    assert here.statuses() == ["unsupported"]


def numbered(labels):
    return [rows.Row(number, (), label, 0) for number, label in enumerate(labels, 1)]


def test_a_share_has_its_exact_interval_and_names_the_rows_that_differ():
    found = agreement.agreement_of("classifier", numbered("a" * 10), [0] * 8 + [1] * 2, [0] * 10)
    ends = found["agreement_low"], found["agreement"], found["agreement_high"]
    assert ends == pytest.approx((0.4439, 0.8, 0.9748), abs=1e-4)
    assert found["differing_rows"] == "9, 10"


def test_many_positions_in_few_rows_prove_no_more_than_the_rows():
    ours, theirs = ([[7] * 500 for _ in range(10)] for _ in range(2))
    found = agreement.agreement_of("masked words", numbered("a" * 10), ours, theirs)
    assert (found["agreement"], found["agreement_low"]) == pytest.approx((1, 0.025**0.1))


def test_few_rows_in_the_same_order_do_not_prove_that_all_are():
    found = agreement.agreement_of("scorer", numbered("a" * 10), [*range(10)], [*range(1, 11)])
    assert (found["agreement"], found["agreement_low"]) == pytest.approx((1, 0.025**0.1))


def test_entities_get_their_f1_and_none_at_all_get_no_figure():
    ours, theirs = [[[1, 2, "A"]], [[1, 1, "B"]]], [[[1, 2, "A"], [4, 4, "A"]], [[1, 1, "A"]]]
    two = numbered("ab")
    assert agreement.agreement_of("token classifier", two, ours, theirs)["agreement"] == 0.4
    assert "agreement" not in agreement.agreement_of("token classifier", two, [[], []], [[], []])


def test_turned_embeddings_keep_their_neighbours_and_shuffled_ones_do_not():
    vectors, many = np.random.default_rng(0).normal(size=(200, 8)), numbered("a" * 200)
    turned, shuffled = (
        agreement.agreement_of("embedder", many, ours, vectors)
        for ours in (-vectors, vectors[::-1])
    )
    assert (turned["agreement"], turned["neighbour_overlap"]) == pytest.approx((-1, 1))
    assert shuffled["neighbour_overlap"] < 0.1


def test_the_interval_of_a_change_in_accuracy_holds_the_truth():
    draws = np.random.default_rng(0).multinomial(200, [0.01, 0.04, 0.95], 400)
    found = (shares.paired_change(gained, lost, 200) for gained, lost, _ in draws)
    assert np.mean([low <= -0.03 <= high for _, low, high in found]) >= 0.95


def test_labels_are_names_or_numbers_but_never_a_mixture():
    assert agreement.classes_of(numbered(["Yes", "no"]), "classifier", ["NO", "YES"]) == [1, 0]
    assert agreement.classes_of(numbered(["1.0", "0"]), "classifier", ["NO", "YES"]) == [1, 0]
    assert agreement.classes_of(numbered("21"), "classifier", ["1", "2"]) == [1, 0]
    for labels, head in (("10", "classifier"), ("1x", "classifier"), ("12", "embedder")):
        with pytest.raises(Failure):
            agreement.classes_of(numbered(labels), head, ["1", "2"])
