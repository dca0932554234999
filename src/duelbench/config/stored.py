"""A cell's stored config: writing it, and reading one that anybody may have written."""

import json
import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from duelbench.cells import Cell, Settings
from duelbench.config import schema, values
from duelbench.config.schema import Flat
from duelbench.errors import BadInput

#: Of every stored file. docs/results.md describes it.
FORMAT = 1
_OWN_BACKENDS = "duelbench.worker.backends."


def dump_cell(cell: Cell, settings: Settings) -> dict[str, Any]:
    place = {
        "position": cell.position,
        "interpreter": cell.setup.interpreter,
        "rerun_of": cell.rerun_of,
    }
    return {"format": FORMAT, "cell": place, **schema.tree_of(cell, settings)}


def check_format(document: Any) -> None:
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise ValueError("it has no format version")
    if document["format"] > FORMAT:
        raise BadInput(
            f"it has format {document['format']}, and this release reads up to {FORMAT}. "
            "Upgrade duelbench."
        )


def load_flat(document: Any) -> Flat:
    """Values are taken as they stand: nothing is interpolated, imported or looked up."""
    check_format(document)
    return schema.parse_tree({k: v for k, v in document.items() if k not in ("format", "cell")})


def interpreter_in(document: Any) -> int:
    return int(values.whole(0)(document["cell"]["interpreter"]))


def load_cell(document: Any) -> Cell:
    cell = schema.cell_of(load_flat(document), interpreter_in(document))
    if cell is None:
        raise ValueError("its framework has no such accelerator")
    place = document["cell"]
    return replace(cell, position=int(place["position"]), rerun_of=place["rerun_of"])


def require_consent(
    cells: Iterable[Cell], chosen: Collection[str] = (), also: Iterable[str] = ()
) -> None:
    """Refuse stored cells that would run code of their own choosing.

    ``chosen`` is what the user has just typed: interpreters, "framework", "trust_remote_code".
    ``also`` is code that something beside the cells has chosen.
    """
    refused = dict.fromkeys(also)
    for cell in cells:
        framework, model, python = cell.setup.framework, cell.workload.model, cell.setup.python
        is_foreign = framework.path or not framework.target.startswith(_OWN_BACKENDS)
        if is_foreign and "framework" not in chosen:
            where = f" from {framework.path}" if framework.path else ""
            refused[f"framework: import {framework.target}{where}"] = None
        if python and not (python in chosen and os.path.isabs(python)):
            refused[f"python: start {python}"] = None
        runs_code = model.trust_remote_code or _names_code(model.config_json)
        if runs_code and "trust_remote_code" not in chosen:
            refused[f"trust_remote_code: run the code that {model.name} names"] = None
    if refused:
        listed = "".join(f"\n  {choice}" for choice in refused)
        raise BadInput(
            f"the stored config chooses code to run:{listed}\nIf you trust it, add --trust."
        )


def _names_code(config_json: str) -> bool:
    """transformers fetches and runs a kernel that a model's config names as "org/name"."""

    def names_code(value: Any, key: str) -> bool:
        if isinstance(value, dict):
            return any(names_code(item, f"{key}.{name}") for name, item in value.items())
        return "auto_map" in key or ("implementation" in key and "/" in str(value))

    return names_code(json.loads(config_json), "")
