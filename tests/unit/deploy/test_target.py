"""The folder that a hand-over is written to."""

import os

import pytest

from duelbench.deploy.target import filling, free_folder
from duelbench.errors import BadInput


def test_nothing_of_the_users_is_replaced(tmp_path):
    (mine := tmp_path / "predict.py").write_text("mine")
    (tmp_path / "link").symlink_to("gone")
    for taken in (tmp_path, mine, mine / "below", tmp_path / "link", ""):
        with pytest.raises(BadInput):
            free_folder(taken)
    folder = free_folder(tmp_path / "new" / "deeper")
    with pytest.raises(BadInput, match="appeared meanwhile"), filling(folder) as partial:
        for name in ("a", "b"):
            (partial / name).write_text("ours")
        (folder / "b").write_text("mine")
    assert os.listdir(folder) == ["b"] and (folder / "b").read_text() == mine.read_text()
