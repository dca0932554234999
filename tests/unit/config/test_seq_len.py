"""When a workload has a ``seq_len``."""

import pytest

from duelbench.config.planning import plan_sweep


@pytest.mark.parametrize(
    ("words", "preset", "seq_len"),
    [("data=sample", "", None), ("data=sample seq_len=128", "", 128), ("", "", 128),
     ("data=sample", "seq_len: 128", 128), ("data=sample batch=${seed} seed=2", "", None)],
)  # fmt: skip
def test_only_a_length_that_somebody_set_cuts_rows(tmp_path, words, preset, seq_len):
    (tmp_path / "shape").mkdir()
    (tmp_path / "shape/mine.yaml").write_text(f"# @package _global_\n{preset}\nreplica: 0\n")
    (cell,) = plan_sweep(["task=predict", "shape=mine", *words.split()], [tmp_path]).plan.cells
    assert cell.workload.seq_len == seq_len
