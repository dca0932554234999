"""Build the cell that one config describes."""

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

from duelbench.catalog.tasks import TASKS
from duelbench.config import built_in, data_keys, module_keys
from duelbench.core.cells import Cell
from duelbench.core.declare import Flat, build
from duelbench.core.keys import Setup, Workload
from duelbench.errors import BadInput


def cell_of(flat: Flat, interpreter: int = 0) -> Cell | None:
    """Return the config's cell, or None if its framework has no such accelerator.

    A key that does not apply to the cell is reset, so that it changes neither id nor label.
    ``interpreter`` is the number of its ``python`` among those that are swept.
    """
    try:
        setup = _setup_of(flat, interpreter)
        if setup is None:
            return None
        return Cell(_workload_of(flat), setup, across=flat["across"])
    except KeyError as error:
        raise _lacking(error.args[0]) from None


def _lacking(key: str) -> BadInput:
    return BadInput(
        f"the config lacks {key}. Add it to the preset, or begin a --config-name "
        "file with `defaults: [config, _self_]`. docs/presets.md shows each kind."
    )


def _setup_of(flat: Flat, interpreter: int) -> Setup | None:
    setup = build(Setup, flat)
    if not setup.modes:
        raise _lacking("framework.modes")
    if setup.accelerator not in setup.modes:
        return None
    return replace(
        setup,
        mode=setup.modes[setup.accelerator],
        interpreter=interpreter,
        device_index=setup.device_index if setup.device == "cuda" else 0,
        autograd=setup.autograd and setup.has_autograd and TASKS[flat["task"]].takes_autograd,
    )


def _workload_of(flat: Flat) -> Workload:
    module_keys.check_keys(flat)
    workload = _workload_of_a_module(flat) if flat["module"] else _workload_of_a_model(flat)
    data_keys.check_keys(workload)
    return workload


def _workload_of_a_module(flat: Flat) -> Workload:
    """Return the workload of the user's own code, which is named after its function."""
    return build(
        Workload,
        flat,
        model=flat["module"],
        source=None,
        config={},
        new_tokens=None,
        data_digest=None,
    )


def _workload_of_a_model(flat: Flat) -> Workload:
    """Return the workload of a preset's model or of a checkpoint."""
    checkpoint = flat["checkpoint"]
    task = TASKS[flat["task"]]
    weights = flat["weights"] or ("pretrained" if checkpoint else "random")
    # A preset's config describes its random weights. Real ones bring their own.
    config = {} if checkpoint or weights == "pretrained" else _config_as_stored(flat)
    workload = build(
        Workload,
        flat,
        model=checkpoint or flat["model.name"],
        weights=weights,
        config=config,
        revision=None if config else flat["revision"],
        new_tokens=flat["new_tokens"] if task.generates else None,
        data_digest=flat["data_digest"] if flat["data"] else None,
        other_source=None if checkpoint or config else built_in.other_source(flat),
    )
    if not config and not workload.source:
        raise BadInput(
            f"model={workload.model} has no checkpoint for weights={weights} to come from. "
            "Use weights=random with a preset that has a config, or name a checkpoint=."
        )
    if config and "model_type" not in config:
        raise BadInput(f"model={workload.model}: its config lacks model_type, such as bert.")
    if task.generates and workload.new_tokens is None:
        raise BadInput(f"task={task.name} needs a length. Add new_tokens=32, for example.")
    return workload


def _config_as_stored(flat: Flat) -> dict[str, Any]:
    """Return the model's config as it reads back from a sweep's folder.

    There ``id2label``'s numbers have become text. Text sorts differently, and an id must be the
    same before and after. The key's parser cannot do this: a changed preset is named after the
    value as typed, and that name is in the id too.
    """
    try:
        return _shared_config(json.dumps(flat["model.config"]))
    except TypeError as error:
        raise BadInput(f"model={flat['model.name']}: its config is not JSON. {error}.") from None


@lru_cache
def _shared_config(as_json: str) -> dict[str, Any]:
    """Return one mapping for all the cells of a model, and not a copy for each."""
    return dict(json.loads(as_json))
