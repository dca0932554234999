"""Build the cell that one config describes."""

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

from duelbench.config import built_in, data_keys, module_keys
from duelbench.core.cells import Cell
from duelbench.core.declare import Flat, build
from duelbench.core.keys import Setup, Workload
from duelbench.errors import BadInput


def cell_of(flat: Flat, interpreter: int = 0) -> Cell | None:
    """None where the framework has no such accelerator."""
    try:
        setup = _setup(flat, interpreter)
        return Cell(_workload(flat), setup, across=flat["across"]) if setup else None
    except KeyError as error:
        raise BadInput(
            f"the config lacks {error.args[0]}. Add it to the preset, or begin a --config-name "
            "file with `defaults: [config, _self_]`. docs/presets.md shows each kind."
        ) from None


def _workload(flat: Flat) -> Workload:
    module_keys.check_keys(flat)
    if module := flat["module"]:
        unused: Flat = {"source": None, "config": {}, "new_tokens": None, "data_digest": None}
        data_keys.check_keys(workload := build(Workload, flat, model=module, **unused))
        return workload
    checkpoint = flat["checkpoint"]
    weights = flat["weights"] or ("pretrained" if checkpoint else "random")
    # A preset's config describes its random weights; real ones bring their own.
    config = {} if checkpoint or weights == "pretrained" else _stored_config(flat)
    workload = build(
        Workload,
        flat,
        model=checkpoint or flat["model.name"],
        weights=weights,
        config=config,
        revision=None if config else flat["revision"],
        new_tokens=flat["new_tokens"] if flat["task"] == "generate" else None,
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
    if workload.task == "generate" and workload.new_tokens is None:
        raise BadInput("task=generate needs a length. Add new_tokens=32, for example.")
    data_keys.check_keys(workload)
    return workload


def _stored_config(flat: Flat) -> dict[str, Any]:
    """As it reads back from a sweep's folder, where ``id2label``'s numbers have become text.

    Text sorts differently, and an id must be the same before and after. The key's parser cannot
    do this: a changed preset is named after the value as typed, and that name is in the id too.
    """
    try:
        return _shared(json.dumps(flat["model.config"]))
    except TypeError as error:
        raise BadInput(f"model={flat['model.name']}: its config is not JSON. {error}.") from None


@lru_cache
def _shared(config: str) -> dict[str, Any]:
    """One mapping for all the cells of a model, not a copy for each."""
    return dict(json.loads(config))


def _setup(flat: Flat, interpreter: int) -> Setup | None:
    if not (setup := build(Setup, flat)).modes:
        raise KeyError("framework.modes")
    if setup.accelerator not in setup.modes:
        return None
    return replace(
        setup,
        mode=setup.modes[setup.accelerator],
        interpreter=interpreter,
        device_index=setup.device_index if setup.device == "cuda" else 0,
        autograd=setup.autograd and setup.has_autograd and flat["task"] == "forward",
    )
