"""Keep one sweep to one kind of machine, one version of each library and one of each model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from duelbench.core.cells import Cell, Heat
from duelbench.core.declare import params_of, params_under
from duelbench.core.keys import KEYS
from duelbench.core.results import Result, equipment_in
from duelbench.errors import BadInput
from duelbench.measure.host import machine
from duelbench.measure.workers import environment

#: Whose finished cells new ones have to match.
Scope = Literal["nothing", "heat", "sweep"]

_OF_THE_MODEL = ("model_commit", "model_digest", "module_digest")


class SameEquipment:
    def __init__(self, results: Sequence[Result], scope: Scope, heat: Heat = ()) -> None:
        """A heat that has finished cells of its own is held to those alone, since the heats of
        a cluster's sweep may have run on different nodes."""
        self._all = results = results if scope != "nothing" else []
        ours = {(cell.workload.model, cell.workload.task) for race in heat for cell in race}
        own = [result for result in results if (result.model, result.task) in ours]
        self._earlier = own or (results if scope == "sweep" else [])

    def check_machine(self, cells: Iterable[Cell]) -> None:
        changes = _changes(equipment_in(machine.facts()), self._earlier)
        for setup in {cell.setup.label: cell.setup for cell in cells}.values():
            own = _set_variables(params_of(setup))
            peers = (r for r in self._earlier if _set_variables(r.params) == own)
            before = {_tuning(result.facts) for result in peers}
            if before and (now := _tuning(environment.facts_of(setup))) not in before:
                changes.append(f"variables: {', '.join(sorted(before))} -> {now}")
        _refuse(changes)

    def check_loaded(self, cell: Cell, facts: Mapping[str, str]) -> None:
        """Versions only against its own setup: another interpreter's differ by design."""
        same_setup = [result for result in self._earlier if result.setup == cell.setup.label]
        model = _model(params_of(cell.workload))
        same_model = [result for result in self._all if _model(result.params) == model]
        # A module's code depends on the setup: on its commit, its interpreter and its variables.
        same_model = [
            r for r in same_model if r.setup == cell.setup.label or "module" not in r.params
        ]
        of_model = {key: facts[key] for key in _OF_THE_MODEL if key in facts}
        _refuse(_changes(equipment_in(facts), same_setup) + _changes(of_model, same_model))


def _model(params: Mapping[str, str]) -> list[str | None]:
    return [params.get(name) for name in ("model", "source", "revision")]


def _set_variables(params: Mapping[str, str]) -> dict[str, str]:
    return params_under((KEYS["env"],), params)


def _tuning(facts: Mapping[str, str]) -> str:
    """Without the choice of cards, which a scheduler makes anew. ``hardware.gpu`` covers that."""
    return re.sub(r"CUDA_VISIBLE_DEVICES=\S* ?", "", facts.get("variables", "")).strip() or "none"


def _changes(facts: Mapping[str, str], earlier: Sequence[Result]) -> list[str]:
    changes = []
    for key, now in facts.items():
        before = {result.facts[key] for result in earlier if key in result.facts}
        if before and now not in before:
            changes.append(f"{key}: {', '.join(sorted(before))} -> {now}")
    return changes


def _refuse(changes: Sequence[str]) -> None:
    if listed := "".join(f"\n  {change}" for change in dict.fromkeys(changes)):
        raise BadInput(
            f"the finished cells were measured with something else:{listed}\n"
            "Restore that, start the sweep afresh, or add --allow-mixed to go on regardless."
        )
