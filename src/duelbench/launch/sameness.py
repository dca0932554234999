"""Keep one sweep to one kind of machine and one version of each library."""

from collections.abc import Mapping, Sequence
from typing import Literal

from duelbench.cells import Cell, Heat
from duelbench.errors import BadInput
from duelbench.measure import machine
from duelbench.measure.measuring import Observer
from duelbench.results import Result, equipment_in
from duelbench.store.cellfiles import Saved

#: Whose finished cells new ones have to match.
Scope = Literal["nothing", "heat", "sweep"]


class SameEquipment(Observer):
    def __init__(self, saved: Sequence[Saved], scope: Scope, heat: Heat = ()) -> None:
        """A heat that has finished cells of its own is held to those alone, since the heats of
        a cluster's sweep may have run on different nodes."""
        results = [cell.result for cell in saved if scope != "nothing"]
        ours = {(cell.workload.model, cell.workload.task) for race in heat for cell in race}
        own = [result for result in results if (result.model, result.task) in ours]
        self._earlier = own or (results if scope == "sweep" else [])

    def check_machine(self) -> None:
        self._check(machine.facts(), self._earlier)

    def loaded(self, cell: Cell, facts: Mapping[str, str]) -> None:
        """Only against its own setup: another interpreter's versions differ by design."""
        self._check(facts, [result for result in self._earlier if result.setup == cell.setup.label])

    @staticmethod
    def _check(facts: Mapping[str, str], earlier: Sequence[Result]) -> None:
        changes = []
        for key, now in equipment_in(facts).items():
            before = {result.facts[key] for result in earlier if key in result.facts}
            if before and now not in before:
                changes.append(f"\n  {key}: {', '.join(sorted(before))} -> {now}")
        if changes:
            raise BadInput(
                f"the finished cells were measured with something else:{''.join(changes)}\n"
                "Start the sweep afresh, or add --allow-mixed to go on regardless."
            )
