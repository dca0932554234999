"""Sweeps that earlier releases stored. Their files and the values below must never change."""

import json
import shlex
import shutil

import pytest
from place import ROOT

import duelbench
from duelbench.config.planning import plan_sweep
from duelbench.measure import stopping
from duelbench.store.folder.cellfiles import digest_of
from duelbench.tuning.home import TuneFile


@pytest.fixture
def old(here):
    return shutil.copytree(ROOT / "tests/stored/format-1", here.folder / "old")


def assert_all_metrics_are_loaded(folder, cells, formats):
    """``cells`` is indexed by the names of the cells' folders."""
    for path in folder.glob("results/*/*/result.json"):
        stored, row = json.loads(path.read_text()), cells.loc[path.parent.name]
        assert stored["format"] in formats
        assert {name: row[name] for name in stored["metrics"]} == stored["metrics"]


def copy_with_all_metrics(here, number):
    """Copy the sweep of that format, and assert that each of its metrics is loaded."""
    folder = shutil.copytree(ROOT / f"tests/stored/format-{number}", here.folder / "old")
    cells = duelbench.load_results(folder).set_index("setup")
    assert_all_metrics_are_loaded(folder, cells, formats={number})
    return folder


def stored_arguments(folder):
    """What followed the program's name in the command that made the sweep."""
    path = next(folder.glob("results/*/*/result.json"))
    return shlex.split(json.loads(path.read_text())["tags"]["command"])[1:]


def test_format_1_opens_whole(old):
    cells = duelbench.load_results(old)
    assert list(cells.setup) == ["torch-eager", "tf-graph"] * 2
    assert list(cells.status) == ["ok", "ok", "too_long", "too_long"]
    for path in old.glob("results/*/*/result.json"):
        stored = json.loads(path.read_text())
        row = cells.set_index("cell_id").loc[stored["tags"]["cell_id"]]
        assert {name: row[name] for name in stored["metrics"]} == stored["metrics"]


@pytest.mark.slow
def test_todays_cells_have_the_same_ids(old):
    today = plan_sweep(["model=tiny-bert", "seq_len=8,513", "framework=torch,tf"]).plan.cells
    assert [cell.id for cell in today] == list(duelbench.load_results(old).cell_id)


@pytest.mark.slow
@pytest.mark.charts
def test_format_1_can_be_uploaded_reported_and_planned_again(here, old):
    assert "0 of 4 cells to measure" in here("resume", old).err
    assert here.statuses() == ["ok", "ok", "too_long", "too_long"]
    assert "tf-graph" in here("report", "--filter", "metrics.seq_len = 8", "--format=html").out
    assert "would have 4 cells." in here("rerun", "--filter", "metrics.oom = 0", "--dry-run").out


def test_format_1_gets_another_baseline_from_its_samples(old):
    before, after = (duelbench.load_results(old, baseline=label) for label in (None, "tf-graph"))
    assert list(after.verdict[:2]) == ["slower", "baseline"]
    assert after.speedup_low[0] == pytest.approx(1 / before.speedup_high[1])
    assert after.speedup_high[0] == pytest.approx(1 / before.speedup_low[1])


@pytest.mark.slow
def test_format_2_opens_whole_and_can_be_uploaded_and_planned_again(here, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/stored/format-2", here.folder / "old")
    cells = duelbench.load_results(folder).set_index("contender")
    assert len(cells) == 2 and set(cells.pr) == {"123"} and set(cells["env.MY_TOKEN"]) == {"***"}
    for path in folder.glob("results/*/*/result.json"):
        stored = json.loads(path.read_text())
        row = cells.loc[path.parent.name]
        assert stored["format"] == 2 and row.speedup_basis == "time per item"
        assert {name: row[name] for name in stored["metrics"]} == stored["metrics"]
    assert "0 of 2 cells to measure" in here("resume", folder).err
    monkeypatch.setenv("MY_TOKEN", "x")
    assert (
        "would have 2 cells."
        in here("rerun", "--filter", "tags.pr = '123'", "--dry-run", "--trust").out
    )
    today = plan_sweep(stored_arguments(folder)).plan.cells
    assert [(cell.label, cell.id) for cell in today] == list(cells.cell_id.items())


@pytest.mark.slow
def test_format_3_opens_whole_and_can_be_uploaded_and_planned_again(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-3", here.folder / "old")
    (row,) = duelbench.load_results(folder).to_dict("records")
    (path,) = folder.glob("results/*/*/result.json")
    stored = json.loads(path.read_text())
    assert (stored["format"], row["source"]) == (3, "openai-community/gpt2")
    assert {name: row[name] for name in stored["metrics"]} == stored["metrics"]
    assert "0 of 1 cells to measure" in here("resume", folder).err
    assert "would have 1 cell." in here("rerun", "--filter", "params.source != ''", "--dry-run").out
    (today,) = plan_sweep(stored_arguments(folder)).plan.cells
    assert today.id == row["cell_id"]


@pytest.mark.slow
def test_a_stored_rerun_shows_its_original_in_a_store_that_never_had_it(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-1-rerun", here.folder / "old")
    (row,) = duelbench.load_results(folder).to_dict("records")
    assert (row["original_median_ms"], row["rerun_changes"]) == (4.920389, "threads: 2 -> 1")
    assert "0 of 1 cells to measure" in here("resume", folder).err
    for source in ([folder], ["--filter", "tags.original_status = 'ok'"]):
        assert "4.92 4.36 11% less time" in here("report", *source).text


@pytest.mark.slow
def test_format_4_opens_whole_and_gives_its_speed_up_again_from_whole_passes(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-4", here.folder / "old")
    cells = duelbench.load_results(folder).set_index("contender")
    assert list(cells.padding) == ["longest", "sorted"] and set(cells.timed_rows) == {48}
    assert_all_metrics_are_loaded(folder, cells, formats={4})
    turned = duelbench.load_results(folder, baseline="torch-eager@sorted")
    assert turned.speedup_low[0] == pytest.approx(1 / cells.speedup_high.iloc[1])
    assert "0 of 2 cells to measure" in here("resume", folder).err
    assert "have 2 cells." in here("rerun", "--filter", "params.data = 'sample'", "--dry-run").out
    # That release cut rows at 128 tokens unless it was told otherwise.
    today = plan_sweep([*stored_arguments(folder), "seq_len=128"]).plan.cells
    assert [cell.id for cell in today] == list(cells.cell_id)


@pytest.mark.slow
def test_format_4_opens_whole_without_a_seq_len(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-4-audio", here.folder / "old")
    cells = duelbench.load_results(folder).set_index("contender")
    assert cells.seq_len.isna().all() and cells.real_time_factor.notna().all()
    assert_all_metrics_are_loaded(folder, cells, formats={4})
    assert "0 of 2 cells to measure" in here("resume", folder).err
    again = ("rerun", "--filter", "metrics.batch = 2", "--dry-run")
    assert " batch2 torch-eager" in here(*again).out
    assert " 2x128 torch-eager" in here(*again, "model=tiny-bert", "weights=random").out
    for form in ("markdown", "csv", "json"):
        assert "whisper-tiny" in here("report", folder, "--format", form).out


@pytest.mark.slow
def test_format_5_opens_whole_with_its_lossy_setup_marked(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-5", here.folder / "old")
    cells = duelbench.load_results(folder).set_index("setup")
    assert list(cells.index) == ["openvino-graph", "openvino-graph-int8_static"]
    assert set(cells.calibration_rows) == {12} and cells.lossy.iloc[1]
    assert_all_metrics_are_loaded(folder, cells, formats={4, 5})  # only the int8 cell needed 5
    assert "% agreement" in here("report", folder).text
    assert "0 of 2 cells to measure" in here("resume", folder).err
    assert "have 2 cells." in here("rerun", "--filter", "params.data = 'sample'", "--dry-run").out
    # That release cut rows at 128 tokens unless it was told otherwise.
    today = plan_sweep([*stored_arguments(folder), "seq_len=128"]).plan.cells
    assert [cell.id for cell in today] == list(cells.cell_id)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method", "workers"),
    [("format-6", "anytime+workers", 1), ("format-6-renewed", "turns+workers", 2)],
)
def test_format_6_opens_whole_and_keeps_its_intervals_whatever_the_allowance_becomes(
    here, monkeypatch, name, method, workers
):
    monkeypatch.setattr(stopping, "ALLOWANCE", 0.5)
    folder = shutil.copytree(ROOT / "tests/stored" / name, here.folder / "old")
    for baseline in (None, "torch-eager"):
        cells = duelbench.load_results(folder, baseline=baseline).set_index("setup")
        assert set(cells.interval_method) == {method} and cells.timed_workers.min() == workers
        for path in folder.glob("results/*/*/result.json"):
            stored, row = json.loads(path.read_text()), cells.loc[path.parent.name]
            assert (stored["format"], row.verdict) == (6, stored["tags"]["verdict"])
            assert {key: row[key] for key in stored["metrics"]} == pytest.approx(stored["metrics"])
    assert f"0 of {len(cells)} cells to measure" in here("resume", folder).err
    again = here("rerun", "--filter", "tags.status = 'ok'", "--dry-run")
    assert f"have {len(cells)} cells." in again.out


@pytest.mark.slow
def test_format_7_opens_whole_with_its_decision(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-7", here.folder / "old")
    cells, decision = duelbench.load_results(folder), (folder / "decision.json").read_text()
    assert set(cells.skip_rows.astype(int)) == {8} and set(cells.agreement_rows) == {28}
    assert_all_metrics_are_loaded(folder, cells.set_index("setup"), formats={7})
    assert "0 of 5 cells to measure" in here("resume", folder).err
    assert json.loads((folder / "decision.json").read_text()) == json.loads(decision)
    for source in (folder, here.runs()[0].info.run_id):
        assert "5.86x the speed of plain PyTorch (5.73 to 6.23)" in here("report", source).text
    assert "have 5 cells." in here("rerun", "--filter", "params.data = 'sample'", "--dry-run").out


@pytest.mark.slow
def test_format_8_opens_whole_without_its_repository(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-8", here.folder / "old")
    cells = duelbench.load_results(folder).set_index("cell_id")
    assert list(cells.git_ref) == ["main", "."] * 2 and set(cells.module) == {"net:build"}
    for path in folder.glob("results/*/*/result.json"):
        stored = json.loads(path.read_text())
        row = cells.loc[stored["tags"]["cell_id"]]
        assert stored["format"] == 8
        assert {name: row[name] for name in stored["metrics"]} == stored["metrics"]
    assert "0 of 4 cells to measure" in here("resume", folder).err
    for source in (folder, here.runs()[0].info.run_id):
        told = here("compare", source, "--fail-slower-than=10%", code=1).text
        assert "20.4 25.6 1.23x slower FAIL" in told and "Old: main, commit 3f6364de57d1." in told
    again = here("rerun", "--filter", "params.git_ref = 'main'", "--trust", code=2)
    assert "no repository at /home/user/project" in again.text


@pytest.mark.slow
def test_format_9_opens_whole_without_a_seq_len_on_texts(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-9", here.folder / "old")
    cells, decision = duelbench.load_results(folder), (folder / "decision.json").read_text()
    assert cells.seq_len.isna().all()
    assert set(cells.verified_against) == {"SentenceTransformer.encode"}
    assert_all_metrics_are_loaded(folder, cells.set_index("setup"), formats={9})
    assert "0 of 3 cells to measure" in here("resume", folder).err
    assert (folder / "decision.json").read_text() == decision
    for source in (folder, here.runs()[0].info.run_id):
        assert "(87.6 to 100.0) of each row's ten neighbours" in here("report", source).text
    again = ("rerun", here.runs()[0].info.run_id, "--dry-run")
    assert " batch1 torch-eager" in here(*again, "data=sample").out
    assert " 1x64 torch-eager" in here(*again, "seq_len=64").out


@pytest.mark.slow
def test_format_10_opens_whole_and_reads_its_file_in_the_stored_encoding(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-10", here.folder / "old")
    cells, decision = duelbench.load_results(folder), (folder / "decision.json").read_text()
    assert set(cells.encoding) == {"cp1252"} and json.loads(decision)["format"] == 10
    assert_all_metrics_are_loaded(folder, cells.set_index("setup"), formats={10})
    assert "0 of 3 cells to measure" in here("resume", folder).err
    assert (folder / "decision.json").read_text() == decision
    run_id = here.runs()[0].info.run_id
    for source in (folder, run_id):
        assert "2.01x the speed of plain PyTorch (1.90 to 2.08)" in here("report", source).text
    again = here("rerun", run_id, f"data={folder}/reviews.csv", "--dry-run")
    assert "above the header: 'Café reviews, March'" in again.text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["git_commit", "module", "twin_output_error", "xla_clusters"])
def test_a_users_tag_whose_name_is_now_reserved_still_opens(here, old, name):
    """Earlier releases allowed these in a sweep that had no module, or no such mode."""
    plan = json.loads((old / "sweep.json").read_text())
    for config in plan["cells"]:
        config["mlflow"] = {"tags": {name: "mine"}}
    (old / "sweep.json").write_text(json.dumps(plan))
    for path in old.glob("results/*/*/result.json"):
        stored, config = json.loads(path.read_text()), path.with_name("config.yaml")
        config.write_text(f"{config.read_text()}mlflow:\n  tags:\n    {name}: mine\n")
        stored["tags"][name] = "mine"
        stored["files"][config.name] = digest_of(config.read_bytes())
        path.write_text(json.dumps(stored))
    assert set(duelbench.load_results(old)[name]) == {"mine"}
    assert "0 of 4 cells to measure" in here("resume", old).err
    assert "tf-graph" in here("report", "--filter", f"tags.{name} = 'mine'").out
    assert f"mlflow.tags.{name}" in here("--dry-run", f"mlflow.tags.{name}=mine", code=2).err


@pytest.mark.slow
def test_format_11_opens_whole_with_its_start_times_and_a_workers_file(here):
    folder = copy_with_all_metrics(here, 11)
    assert "0 of 2 cells to measure" in here("resume", folder, "--trust").err
    (run,) = (run for run in here.runs() if run.data.tags["setup"] == "noting-eager")
    assert here.artifact(run, "shape.txt") == "(1, 128)\n"
    assert "0,0,1.074934,1.458555446" in here.artifact(run, "samples.csv")
    assert "1.09x" in here("report", folder, "--baseline=noting-eager").text


@pytest.mark.slow
def test_format_12_opens_whole_with_its_decision_in_words(here):
    folder = shutil.copytree(ROOT / "tests/stored/format-12", here.folder / "old")
    cells, decision = duelbench.load_results(folder), (folder / "decision.json").read_text()
    assert_all_metrics_are_loaded(folder, cells.set_index("setup"), formats={12})
    assert "0 of 2 cells to measure" in here("resume", folder).err
    assert (folder / "decision.json").read_text() == decision
    for source in (folder, here.runs()[0].info.run_id):
        assert "Deploy ONNX Runtime, float32, with 2 threads" in here("report", source).text


@pytest.mark.slow
def test_a_tune_of_format_12_opens_whole_with_its_races_and_its_trials(here):
    home = shutil.copytree(ROOT / "tests/stored/format-12-tune", here.folder / "old")
    state = TuneFile.open(home).state
    stored = json.loads((home / "tune.json").read_text())["tune"]
    assert json.loads(json.dumps(state.to_json())) == stored
    assert state.findings.trials and not state.is_settled
    for race in state.races:
        cells = duelbench.load_results(home / race).set_index("setup")
        assert_all_metrics_are_loaded(home / race, cells, formats={12})
    assert "Still open: " in here("report", home / state.confirming_race).text
    assert "/home/user/project/news.txt" in here("resume", home, code=2).err


@pytest.mark.slow
@pytest.mark.charts
def test_format_13_opens_whole_with_a_generators_divergence_and_first_token(here):
    folder = copy_with_all_metrics(here, 13)
    text = here("report", folder).text
    assert "Deploy ONNX Runtime, int8 in blocks of 128" in text
    assert "0.0064 (0.0044 to 0.012) nats" in text and "the first after 65.2 ms" in text
    assert "KL divergence, nats" in here("report", folder, "--format=html").out


@pytest.mark.slow
@pytest.mark.charts
def test_format_14_opens_whole_with_its_requests_and_its_capacity(here):
    folder = copy_with_all_metrics(here, 14)
    assert "0 of 1 cells to measure" in here("resume", folder).err
    assert ",instance,wait_ms,late_ms\n" in here.artifact(here.runs()[0], "samples.csv")
    text = here("report", folder).text
    assert "At 81.1 requests a second" in text and "(61.5 to 324)" in text
    page = here("report", folder, "--format=html").out
    assert "holds 71 to 87.4 requests a second" in page and "5 for 300 requests" in page
    assert "p99, ms</text>" in page and "a race under load" in page


@pytest.mark.slow
@pytest.mark.charts
def test_format_15_opens_whole_with_its_profiles_and_its_reason(here):
    folder = copy_with_all_metrics(here, 15)
    assert "0 of 3 cells to measure" in here("resume", folder).err
    assert "aten::linear,matmul," in here.artifact(here.runs()[0], "operators.csv")
    text = here("report", folder).text
    assert "Why Of the 54 ms that the pick saves, 49 are in matrix products" in text
    assert "How near the machine's limit" in text
    page = here("report", folder, "--format=html").out
    assert "matrix products</text>" in page and "FullyConnected" in page
