"""Which Python a cell gets, among environments that are only names here."""

import json
import sys

import pytest

from duelbench.config.planning import plan_sweep
from duelbench.measure.workers import interpreters

EVERY_SUFFIX = ("-transformers4", "-tf", "-tf-transformers4", "-jax")


@pytest.fixture
def beside(tmp_path, monkeypatch):
    """Makes environments beside the driver's, by the ends of their names."""
    monkeypatch.setattr(sys, "prefix", str(tmp_path / ".venv"))

    def make(*suffixes):
        for suffix in suffixes:
            (python := tmp_path / f".venv{suffix}/bin/python").parent.mkdir(parents=True)
            python.touch()

    return make


def suffix_of(python):
    if python == sys.executable:
        return ""
    return python.removeprefix(sys.prefix).removesuffix("/bin/python")


def cell_for(command):
    (cell,) = plan_sweep(command.split()).plan.cells
    return cell


@pytest.mark.parametrize(
    ("command", "of_workers", "of_rows"),
    [
        ("framework=torch", "", ""),
        ("framework=keras", "", ""),
        ("framework=tf", "-transformers4", ""),
        ("framework=ort model=transfo-xl-wt103", "-transformers4", "-transformers4"),
        ("framework=torch device=cuda", "", ""),
        ("framework=tf device=cuda", "-tf-transformers4", "-tf"),
        ("framework=keras device=cuda", "-tf", "-tf"),
        ("framework=jax device=cuda", "-jax", "-jax"),
    ],
)
def test_a_cell_finds_its_environment_and_keeps_its_id(beside, command, of_workers, of_rows):
    alone = cell_for(command)
    assert interpreters.python_of(alone) == sys.executable
    beside(*EVERY_SUFFIX)
    cell = cell_for(command)
    assert suffix_of(interpreters.python_of(cell)) == of_workers
    assert suffix_of(interpreters.python_for_rows(cell)) == of_rows
    assert (cell.id, cell.label) == (alone.id, alone.label)


@pytest.mark.parametrize("keys", ["framework=tf", "model=transfo-xl-wt103"])
def test_a_python_that_the_user_names_is_never_replaced(beside, keys):
    beside(*EVERY_SUFFIX)
    assert interpreters.python_of(cell_for(f"{keys} python={sys.executable}")) == sys.executable


def test_a_folder_goes_by_the_model_that_it_holds_now(beside, tmp_path):
    beside("-transformers4")
    (folder := tmp_path / "model").mkdir()
    for model_type, suffix in {"nezha": "-transformers4", "bert": ""}.items():
        (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
        assert suffix_of(interpreters.python_of(cell_for(f"checkpoint={folder}"))) == suffix
