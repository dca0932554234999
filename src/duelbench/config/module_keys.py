"""The keys of the user's own code: what goes with ``module``, and which commit a ref is."""

import functools
import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from duelbench.core import repository
from duelbench.core.cells import Cell, races_of, twin_of
from duelbench.core.declare import Flat, as_text
from duelbench.core.keys import KEYS, WORKING_TREE, Measure
from duelbench.errors import BadInput

_KEYS_THAT_NEED_A_MODULE = ("inputs", "module_dir", "git_ref")
_BUILDS_ITSELF = "its function builds the model and its weights"
#: The keys that a module takes none of, and why.
_KEYS_THAT_A_MODULE_REFUSES = {
    "checkpoint": _BUILDS_ITSELF,
    "revision": _BUILDS_ITSELF,
    "weights": _BUILDS_ITSELF,
    "trust_remote_code": _BUILDS_ITSELF,
    "task": "one call of it is timed",
    "data": "inputs= makes its inputs",
}
_EXAMPLE = "module=net:build inputs=net:example"


def located(module_dir: str | None) -> str:
    """Return the real path of the folder that a module is imported from. By default it is here."""
    folder = os.path.realpath(os.path.expanduser(module_dir or "."))
    if not os.path.isdir(folder):
        raise BadInput(f"module_dir={module_dir} is no folder. Name the one that holds the code.")
    return folder


def check_keys(flat: Flat) -> None:
    """Refuse the keys that do not go with a module, or that need one where there is none."""
    if flat["module"]:
        _check_keys_beside_a_module(flat)
        return
    for name in _KEYS_THAT_NEED_A_MODULE:
        if flat.get(name):
            raise BadInput(f"{name}={flat[name]} needs your own code. Add {_EXAMPLE}, for example.")


def _check_keys_beside_a_module(flat: Flat) -> None:
    module = flat["module"]
    if not flat["inputs"]:
        raise BadInput(
            f"module={module} needs inputs. Add inputs={module.partition(':')[0]}:example, "
            "where example(batch, seq_len) returns the model's arguments."
        )
    for name, reason in _KEYS_THAT_A_MODULE_REFUSES.items():
        if flat[name] != KEYS[name].default:
            raise BadInput(f"module takes no {name}={as_text(flat[name])}: {reason}. Leave it out.")
    if "attention" in flat["options"]:
        raise BadInput("module takes no options.attention: its own code chooses. Leave it out.")


def check_typed_model(typed_keys: Collection[str], flats: Sequence[Flat]) -> None:
    """Refuse a typed ``model`` where every config has a module, since nothing would use it.

    Every config has a preset's model, so only one that was typed can be in the way.
    """
    model_keys = [name for name in typed_keys if name.partition(".")[0] == "model"]
    if model_keys and all(flat["module"] for flat in flats):
        raise BadInput(f"{model_keys[0]} and module both choose the model. Leave one of them out.")


def check_threshold(cells: Sequence[Cell], measure: Measure) -> None:
    """Refuse ``measure.threshold`` where no cell has a twin to be held against."""
    if measure.threshold is None:
        return
    if not any(twin_of(cell, race) for race in races_of(cells) for cell in race):
        raise BadInput(
            "measure.threshold needs an old and a new side. "
            "Add git_ref=OLD,NEW or python=OLD,NEW, or leave it out."
        )


def pinned(cells: Sequence[Cell]) -> list[Cell]:
    """Return the cells with the commit of each ref, so that a branch may move during the sweep."""
    commit_of = functools.cache(repository.commit_of)
    pinned_cells = []
    for cell in cells:
        setup = cell.setup
        folder = str(cell.workload.module_dir)
        if setup.git_ref == WORKING_TREE:
            commit_of(folder, "HEAD")  # This refuses a folder that is in no repository.
        elif setup.git_ref:
            commit = commit_of(folder, setup.git_commit or setup.git_ref)
            cell = replace(cell, setup=replace(setup, git_commit=commit))
        pinned_cells.append(cell)
    return pinned_cells
