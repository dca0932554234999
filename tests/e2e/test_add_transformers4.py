"""``duelbench add-transformers4``, where it must do nothing. test_wheel.py has it install."""

import subprocess
import sys

import pytest
from place import ROOT
from probe import TRANSFORMERS_4

from duelbench import cli

pytestmark = pytest.mark.slow


def test_a_folder_of_that_name_which_is_the_users_is_left_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "mine"))
    (theirs := tmp_path / "mine-transformers4").mkdir()
    (theirs / "pyvenv.cfg").write_text("theirs")
    assert cli.main(["add-transformers4", "--pip-args=--no-index"]) == 2
    assert "duelbench did not make it" in capsys.readouterr().err
    assert [file.read_text() for file in theirs.iterdir()] == ["theirs"]


def test_an_environment_with_transformers_4_gets_no_companion():
    command = [TRANSFORMERS_4, ROOT / "run.py", "add-transformers4", "--pip-args=--no-index"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "needs no other" in done.stdout
