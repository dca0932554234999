"""A cell's stored config: writing it, and reading one that anybody may have written."""

import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.config import schema
from duelbench.config.cell_builder import cell_of
from duelbench.core.cells import Cell
from duelbench.core.declare import Flat, params_of, params_under, values_of
from duelbench.core.formats import FORMAT, check_format
from duelbench.core.keys import KEYS, WORKING_TREE, Settings
from duelbench.core.parsers import optional, text, whole
from duelbench.core.repository import is_hash
from duelbench.errors import BadInput

_ALWAYS_STORED = {name for name, key in KEYS.items() if key.is_released and key.is_stored}


def dump_cell(cell: Cell, settings: Settings) -> dict[str, Any]:
    """Resolved, so that it is read back without any preset."""
    place: dict[str, Any] = {
        "position": cell.position,
        "interpreter": cell.setup.interpreter,
        "rerun_of": cell.rerun_of,
    }
    keys = values_of(cell.setup, cell.workload, settings, settings.measure)
    flat = {key.name: value for key, value in keys if key.parse and key.is_stored}
    if cell.workload.other_source:
        place["source_in_id"] = cell.workload.other_source
    if cell.setup.git_commit:
        place["git_commit"] = cell.setup.git_commit
    return {"format": FORMAT, "cell": place, **schema.nested(flat)}


def load_flat(document: Any) -> Flat:
    """Values are taken as they stand: nothing is interpolated, imported or looked up."""
    check_format(document)
    tree = {name: node for name, node in document.items() if name not in ("format", "cell")}
    if lacking := _ALWAYS_STORED - dict(schema.flatten(tree)).keys():
        raise ValueError(f"it lacks {min(lacking)}")
    return schema.parse_tree(tree)


def interpreter_in(document: Any) -> int:
    return int(whole(0)(document["cell"]["interpreter"]))


def load_cell(document: Any) -> Cell:
    cell = cell_of(load_flat(document), interpreter_in(document))
    if cell is None:
        raise ValueError("its framework has no such accelerator")
    place = document["cell"]
    # Its results lie under the id that it had then, and before format 3 that held no source.
    if (source := optional(text)(place.get("source_in_id"))) != cell.workload.other_source:
        cell = replace(cell, workload=replace(cell.workload, other_source=source))
    if cell.setup.git_ref not in (None, WORKING_TREE):
        if not is_hash(commit := place["git_commit"]):
            raise ValueError("its git_commit is no commit")
        cell = replace(cell, setup=replace(cell.setup, git_commit=commit))
    return replace(cell, position=int(place["position"]), rerun_of=place["rerun_of"])


def load_run(run_id: str, document: Any) -> tuple[Cell, Flat]:
    """From the config.yaml of a run that a user has named."""
    try:
        flat = load_flat(document)
        return load_cell(document), flat
    except (BadInput, ValueError, KeyError, TypeError) as error:
        raise BadInput(f"run {run_id} has an unusable config: {error}") from None


def require_consent(
    cells: Iterable[Cell], chosen: Collection[str] = (), also: Iterable[str] = ()
) -> None:
    """Refuse stored cells that would run code of their own choosing.

    ``chosen`` is what the user has just typed: interpreters, and the names of keys.
    ``also`` is code that something beside the cells has chosen.
    """
    refused = dict.fromkeys(also)
    for cell in cells:
        setup, workload, python = cell.setup, cell.workload, cell.setup.python
        is_foreign = setup.backend_path or not setup.backend.startswith(BUILT_IN_PREFIX)
        if is_foreign and "framework" not in chosen:
            where = f" from {setup.backend_path}" if setup.backend_path else ""
            refused[f"framework: import {setup.backend}{where}"] = None
        for key in (key for key, _ in values_of(workload, setup) if key.needs_trust):
            params = params_under((key,), params_of(workload, setup)).items()
            refused |= {f"{n}: {v!r}": None for n, v in params if {n, key.name}.isdisjoint(chosen)}
        if python and not (python in chosen and os.path.isabs(python)):
            refused[f"python: start {python}"] = None
        runs_code = workload.trust_remote_code or _names_code(workload.config)
        if runs_code and "trust_remote_code" not in chosen:
            refused[f"trust_remote_code: run the code that {workload.model} names"] = None
    if refused:
        listed = "".join(f"\n  {choice}" for choice in refused)
        raise BadInput(
            f"the stored config chooses code to run:{listed}\nIf you trust it, add --trust."
        )


def _names_code(value: Any, key: str = "") -> bool:
    """transformers fetches and runs a kernel that a model's config names as "org/name"."""
    if isinstance(value, dict):
        return any(_names_code(item, f"{key}.{name}") for name, item in value.items())
    return "auto_map" in key or ("implementation" in key and "/" in str(value))
