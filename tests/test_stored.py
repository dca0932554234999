"""Sweeps that earlier releases stored. Their files and the values below must never change."""

import json
import shutil

import pytest
from place import ROOT

import duelbench
from duelbench.config.planning import plan_sweep


@pytest.fixture
def old(here):
    return shutil.copytree(ROOT / "tests/stored/format-1", here.folder / "old")


def test_format_1_opens_whole(old):
    cells = duelbench.load_results(old)
    assert list(cells.setup) == ["torch-eager", "tf-graph"] * 2
    assert list(cells.status) == ["ok", "ok", "too_long", "too_long"]
    for path in old.glob("results/*/*/result.json"):
        stored = json.loads(path.read_text())
        row = cells.set_index("cell_id").loc[stored["tags"]["cell_id"]]
        assert {name: row[name] for name in stored["metrics"]} == stored["metrics"]


def test_todays_cells_have_the_same_ids(old):
    today = plan_sweep(["model=tiny-bert", "seq_len=8,513", "framework=torch,tf"]).plan.cells
    assert [cell.id for cell in today] == list(duelbench.load_results(old).cell_id)


def test_format_1_can_be_uploaded_reported_and_planned_again(here, old):
    assert "0 of 4 cells to measure" in here("resume", old).err
    assert here.statuses() == ["ok", "ok", "too_long", "too_long"]
    assert "tf-graph" in here("report", "--filter", "metrics.seq_len = 8", "--format=html").out
    assert "Cells: 4." in here("rerun", "--filter", "metrics.oom = 0", "--dry-run").out
