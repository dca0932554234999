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

_OF_A_CHECKPOINT = ("checkpoint", "revision", "weights", "trust_remote_code")
_EXAMPLE = "module=net:build inputs=net:example"


def located(module_dir: str | None) -> str:
    folder = os.path.realpath(os.path.expanduser(module_dir or "."))
    if not os.path.isdir(folder):
        raise BadInput(f"module_dir={module_dir} is no folder. Name the one that holds the code.")
    return folder


def check_keys(flat: Flat) -> None:
    if not (module := flat["module"]):
        for name in filter(flat.get, ("inputs", "module_dir", "git_ref")):
            raise BadInput(f"{name}={flat[name]} needs your own code. Add {_EXAMPLE}, for example.")
        return
    if not flat["inputs"]:
        raise BadInput(
            f"module={module} needs inputs. Add inputs={module.partition(':')[0]}:example, "
            "where example(batch, seq_len) returns the model's arguments."
        )
    reasons = dict.fromkeys(_OF_A_CHECKPOINT, "its function builds the model and its weights")
    reasons |= {"task": "one call of it is timed", "data": "inputs= makes its inputs"}
    for name, reason in reasons.items():
        if flat[name] != KEYS[name].default:
            raise BadInput(f"module takes no {name}={as_text(flat[name])}: {reason}. Leave it out.")
    if "attention" in flat["options"]:
        raise BadInput("module takes no options.attention: its own code chooses. Leave it out.")


def check_typed(typed: Collection[str], flats: Sequence[Flat]) -> None:
    """Every config has a preset's model, so only one that was typed can be in the way."""
    if all(flat["module"] for flat in flats):
        for name in (name for name in typed if name.partition(".")[0] == "model"):
            raise BadInput(f"{name} and module both choose the model. Leave one of them out.")


def check_threshold(cells: Sequence[Cell], measure: Measure) -> None:
    if measure.threshold is None:
        return
    if not any(twin_of(cell, race) for race in races_of(cells) for cell in race):
        raise BadInput(
            "measure.threshold needs an old and a new side. "
            "Add git_ref=OLD,NEW or python=OLD,NEW, or leave it out."
        )


def pinned(cells: Sequence[Cell]) -> list[Cell]:
    """Each ref with its commit, so that a branch may move while the sweep runs."""
    commit_of, found = functools.cache(repository.commit_of), []
    for cell in cells:
        setup, folder = cell.setup, str(cell.workload.module_dir)
        if setup.git_ref:
            is_tree = setup.git_ref == WORKING_TREE
            commit = commit_of(folder, "HEAD" if is_tree else setup.git_commit or setup.git_ref)
            cell = cell if is_tree else replace(cell, setup=replace(setup, git_commit=commit))
        found.append(cell)
    return found
