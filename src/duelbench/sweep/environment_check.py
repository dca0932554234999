"""Keep one sweep to one kind of machine, one version of each library and one of each model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from duelbench.core.cells import Cell, Heat
from duelbench.core.declare import params_of, params_under
from duelbench.core.keys import KEYS, Setup
from duelbench.core.results import Result, equipment_in
from duelbench.errors import BadInput
from duelbench.measure.host import machine
from duelbench.measure.workers import environment

#: Which finished cells a new cell has to match: none, those of its heat, or those of its sweep.
Scope = Literal["nothing", "heat", "sweep"]

#: The facts that tell two versions of one model apart.
_MODEL_VERSION_FACTS = ("model_commit", "model_digest", "module_digest")


class SameEquipment:
    """Refuses to measure with other hardware, versions or variables than finished cells had."""

    def __init__(self, results: Sequence[Result], scope: Scope, heat: Heat = ()) -> None:
        """Hold new cells against the finished ``results``, as far as ``scope`` says.

        A ``heat`` that has finished cells of its own is held to those alone, since the heats of a
        cluster's sweep may have run on different nodes. A model's version must match in the whole
        sweep, unless the scope is "nothing".
        """
        self._whole_sweep = [] if scope == "nothing" else results
        heat_names = {(cell.workload.model, cell.workload.task) for race in heat for cell in race}
        self._in_scope: Sequence[Result] = [
            result for result in self._whole_sweep if (result.model, result.task) in heat_names
        ]
        if scope == "sweep" and not self._in_scope:
            self._in_scope = self._whole_sweep

    def check_machine(self, cells: Iterable[Cell]) -> None:
        """Refuse if this machine, or the variables that these cells would get, have changed."""
        changes = _changes(equipment_in(machine.facts()), self._in_scope)
        setups = {cell.setup.label: cell.setup for cell in cells}
        for setup in setups.values():
            if change := self._change_of_variables(setup):
                changes.append(change)
        _refuse_any(changes)

    def check_loaded(self, cell: Cell, facts: Mapping[str, str]) -> None:
        """Refuse if the cell's worker has loaded other libraries, or another version of its model.

        Libraries are compared only within one setup: another interpreter's differ by design.
        """
        same_setup = [result for result in self._in_scope if result.setup == cell.setup.label]
        same_model = [result for result in self._whole_sweep if _ran_the_same_model(result, cell)]
        model_version = {name: facts[name] for name in _MODEL_VERSION_FACTS if name in facts}
        _refuse_any(_changes(equipment_in(facts), same_setup) + _changes(model_version, same_model))

    def _change_of_variables(self, setup: Setup) -> str | None:
        """Describe how the setup's variables differ from those of cells with the same ``env``."""
        env = _env_in(params_of(setup))
        before = {
            _variables_in(result.facts)
            for result in self._in_scope
            if _env_in(result.params) == env
        }
        if not before:
            return None
        now = _variables_in(environment.facts_of(setup))
        return None if now in before else _change("variables", before, now)


def _ran_the_same_model(result: Result, cell: Cell) -> bool:
    """Return whether that result must have had the same version of the model as the cell."""
    params = params_of(cell.workload)
    if any(result.params.get(name) != params.get(name) for name in ("model", "source", "revision")):
        return False
    # A module's code depends on the setup: on its commit, its interpreter and its variables.
    return "module" not in result.params or result.setup == cell.setup.label


def _env_in(params: Mapping[str, str]) -> dict[str, str]:
    """Return the params of the key ``env``, which are the variables that a setup sets itself."""
    return params_under((KEYS["env"],), params)


def _variables_in(facts: Mapping[str, str]) -> str:
    """Return the variables that bear on a cell's speed, as one text.

    The choice of cards is left out, since a scheduler makes it anew. ``hardware.gpu`` covers that.
    """
    without_cards = re.sub(r"CUDA_VISIBLE_DEVICES=\S* ?", "", facts.get("variables", ""))
    return without_cards.strip() or "none"


def _changes(facts: Mapping[str, str], earlier: Sequence[Result]) -> list[str]:
    """Describe each fact that earlier results have, but never with this value."""
    changes = []
    for name, now in facts.items():
        before = {result.facts[name] for result in earlier if name in result.facts}
        if before and now not in before:
            changes.append(_change(name, before, now))
    return changes


def _change(name: str, before: Iterable[str], now: str) -> str:
    return f"{name}: {', '.join(sorted(before))} -> {now}"


def _refuse_any(changes: Sequence[str]) -> None:
    if not changes:
        return
    listed = "".join(f"\n  {change}" for change in dict.fromkeys(changes))
    raise BadInput(
        f"the finished cells were measured with something else:{listed}\n"
        "Restore that, start the sweep afresh, or add --allow-mixed to go on regardless."
    )
