"""A cell's stored config: writing it, and reading one that anybody may have written."""

import json
from collections.abc import Iterable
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


def require_consent(cells: Iterable[Cell], typed: Iterable[str] = ()) -> None:
    """Refuse stored cells that would run code of their own choosing.

    ``typed`` are the keys that the user has just set, and so has chosen.
    """
    choices: dict[str, None] = {}
    for cell in cells:
        framework, model = cell.setup.framework, cell.workload.model
        if framework.path or not framework.target.startswith(_OWN_BACKENDS):
            where = f" from {framework.path}" if framework.path else ""
            choices[f"framework: import {framework.target}{where}"] = None
        if cell.setup.python:
            choices[f"python: start {cell.setup.python}"] = None
        if model.trust_remote_code or _names_code(model.config_json):
            choices[f"trust_remote_code: run the code that {model.name} names"] = None
    refused = [choice for choice in choices if choice.partition(":")[0] not in set(typed)]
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
