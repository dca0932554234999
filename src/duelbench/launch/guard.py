"""Keep one sweep to one kind of machine and one version of each library."""

from collections.abc import Mapping, Sequence
from typing import Literal

from duelbench.cells import Heat, Setup
from duelbench.errors import BadInput
from duelbench.measure import machine
from duelbench.report.environment import in_tags
from duelbench.results import Record
from duelbench.store.cellfiles import Saved

#: Whose finished cells new ones have to match.
Scope = Literal["nothing", "heat", "sweep"]


class Guard:
    def __init__(self, saved: Sequence[Saved], scope: Scope, heat: Heat = ()) -> None:
        """A heat that has finished cells of its own is held to those alone, since the heats of
        a cluster's sweep may have run on different nodes."""
        records = [cell.record for cell in saved if scope != "nothing"]
        ours = {(rivals[0].workload.model.name, rivals[0].workload.task) for rivals in heat}
        own = [r for r in records if (r.params["model"], r.params["task"]) in ours]
        self._earlier = own or (records if scope == "sweep" else [])

    def check_machine(self) -> None:
        self._check(machine.facts(), self._earlier)

    def check_worker(self, setup: Setup, facts: Mapping[str, str]) -> None:
        """Only against its own setup: another interpreter's versions differ by design."""
        self._check(facts, [record for record in self._earlier if record.label == setup.label])

    @staticmethod
    def _check(facts: Mapping[str, str], earlier: Sequence[Record]) -> None:
        changes = []
        for key, now in in_tags(facts).items():
            before = {record.tags[key] for record in earlier if key in record.tags}
            if before and now not in before:
                changes.append(f"\n  {key}: {', '.join(sorted(before))} -> {now}")
        if changes:
            raise BadInput(
                f"the finished cells were measured with something else:{''.join(changes)}\n"
                "Start the sweep afresh, or add --allow-mixed to go on regardless."
            )
