"""How a plan, and the runs that it repeats, are held in ``sweep.json``."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from duelbench.config import schema, stored
from duelbench.core.cells import Plan
from duelbench.core.keys import Tracking
from duelbench.core.records import Record, record_of, result_of
from duelbench.core.results import Result
from duelbench.store import moving


def entries_of(plan: Plan, originals: Mapping[str, Result]) -> dict[str, Any]:
    """Return the entries of ``sweep.json`` that hold the plan and its originals.

    Settings that belong to one machine are in no cell's config, so they have entries of their own.
    """
    settings = plan.settings
    cache_dir = settings.cache_dir
    if cache_dir:
        cache_dir = os.path.abspath(os.path.expanduser(cache_dir))
    entries = {
        "tracking": vars(plan.tracking),
        "lock_dir": settings.lock_dir,
        "fail_fast": settings.fail_fast,
        "cache_dir": cache_dir,
        "cache_limit": settings.cache_limit,
        "cells": [stored.dump_cell(cell, settings) for cell in plan.cells],
    }
    if originals:
        entries["originals"] = {
            run_id: vars(record_of(original)) for run_id, original in originals.items()
        }
    return entries


def tracking_in(document: Mapping[str, Any]) -> Tracking:
    return Tracking(**document["tracking"])


def plan_in(document: Mapping[str, Any], moves: Sequence[moving.Move]) -> Plan:
    """Return the stored plan, with the paths that the project's files have after these moves."""
    keys = ["lock_dir", "fail_fast"]
    keys += [key for key in ("cache_dir", "cache_limit") if key in document]  # not in early formats
    of_machine = {key: schema.parse(key, moving.followed(document[key], moves)) for key in keys}
    configs = document["cells"]
    return Plan(
        cells=tuple(stored.load_cell(moving.followed_config(config, moves)) for config in configs),
        settings=schema.settings_of(stored.load_flat(configs[0]) | of_machine),
        tracking=tracking_in(document),
    )


def originals_in(document: Mapping[str, Any]) -> dict[str, Result]:
    """Return the runs that the sweep repeats, by their ids."""
    records = document.get("originals", {})
    return {run_id: result_of(Record(**record)) for run_id, record in records.items()}
