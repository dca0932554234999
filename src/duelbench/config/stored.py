"""A cell's stored config: writing it, and reading one that anybody may have written."""

import os
from collections.abc import Collection, Iterable, Iterator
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

#: Every format has these keys. A newer key is stored only where it is not at its default.
_ALWAYS_STORED = {name for name, key in KEYS.items() if key.is_released and key.is_stored}


def dump_cell(cell: Cell, settings: Settings) -> dict[str, Any]:
    """Return a cell's config to store. It is resolved, so that it is read back without any preset.

    Its node ``cell`` holds what planning has derived, and what no command can set.
    """
    derived: dict[str, Any] = {
        "position": cell.position,
        "interpreter": cell.setup.interpreter,
        "rerun_of": cell.rerun_of,
    }
    if cell.workload.other_source:
        derived["source_in_id"] = cell.workload.other_source
    if cell.setup.git_commit:
        derived["git_commit"] = cell.setup.git_commit
    values = values_of(cell.setup, cell.workload, settings, settings.measure)
    flat = {key.name: value for key, value in values if key.parse and key.is_stored}
    return {"format": FORMAT, "cell": derived, **schema.nested(flat)}


def load_flat(document: Any) -> Flat:
    """Return a stored config's parsed values. Nothing is interpolated, imported or looked up."""
    check_format(document)
    tree = {name: node for name, node in document.items() if name not in ("format", "cell")}
    lacking = _ALWAYS_STORED - dict(schema.flatten(tree)).keys()
    if lacking:
        raise ValueError(f"it lacks {min(lacking)}")
    return schema.parse_tree(tree)


def interpreter_in(document: Any) -> int:
    """Return the number of a stored cell's ``python`` among those that its sweep had."""
    return int(whole(0)(document["cell"]["interpreter"]))


def load_cell(document: Any) -> Cell:
    """Return the cell of a stored config, with the id that it had when it was stored."""
    cell = cell_of(load_flat(document), interpreter_in(document))
    if cell is None:
        raise ValueError("its framework has no such accelerator")
    derived = document["cell"]

    # Its results lie under the id that it had then, and before format 3 that held no source.
    source_in_id = optional(text)(derived.get("source_in_id"))
    if source_in_id != cell.workload.other_source:
        cell = replace(cell, workload=replace(cell.workload, other_source=source_in_id))
    if cell.setup.git_ref not in (None, WORKING_TREE):
        commit = derived["git_commit"]
        if not is_hash(commit):
            raise ValueError("its git_commit is no commit")
        cell = replace(cell, setup=replace(cell.setup, git_commit=commit))
    return replace(cell, position=int(derived["position"]), rerun_of=derived["rerun_of"])


def load_run(run_id: str, document: Any) -> tuple[Cell, Flat]:
    """Return the cell and the values in the config.yaml of a run that the user has named."""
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
    choices = list(also)
    for cell in cells:
        choices += _choices_of_code(cell, chosen)
    if choices:
        listing = "".join(f"\n  {choice}" for choice in dict.fromkeys(choices))
        raise BadInput(
            f"the stored config chooses code to run:{listing}\nIf you trust it, add --trust."
        )


def _choices_of_code(cell: Cell, chosen: Collection[str]) -> Iterator[str]:
    """Yield a line for each way in which the cell chooses code that the user has not just typed."""
    setup = cell.setup
    workload = cell.workload
    if "framework" not in chosen:
        if setup.backend_path:
            yield f"framework: import {setup.backend} from {setup.backend_path}"
        elif not setup.backend.startswith(BUILT_IN_PREFIX):
            yield f"framework: import {setup.backend}"

    for key, _ in values_of(workload, setup):
        if not key.needs_trust or key.name in chosen:
            continue
        for name, value in params_under((key,), params_of(workload, setup)).items():
            if name not in chosen:
                yield f"{name}: {value!r}"

    # A typed Python is an absolute path. Any other that is in ``chosen`` is only a key's name.
    if setup.python and not (setup.python in chosen and os.path.isabs(setup.python)):
        yield f"python: start {setup.python}"

    runs_models_code = workload.trust_remote_code or _names_code(workload.config)
    if runs_models_code and "trust_remote_code" not in chosen:
        yield f"trust_remote_code: run the code that {workload.model} names"


def _names_code(value: Any, key: str = "") -> bool:
    """Return whether a model's config names code, at any depth.

    That is an ``auto_map``, or a kernel named as "org/name", which transformers fetches and runs.
    """
    if isinstance(value, dict):
        return any(_names_code(item, f"{key}.{name}") for name, item in value.items())
    return "auto_map" in key or ("implementation" in key and "/" in str(value))
