"""Which sweeps a report's results come from."""

from collections.abc import Sequence
from typing import NamedTuple

from duelbench.core.cells import grouped
from duelbench.core.results import Result
from duelbench.report.content.sections import in_order


class Provenance(NamedTuple):
    sentence: str
    command: str


def provenance_of(results: Sequence[Result]) -> list[Provenance]:
    found = []
    for sweep, members in grouped(in_order(results), lambda result: result.sweep).items():
        began = min(filter(None, (result.measured_at for result in members)), default=None)
        when = f", measured on {began:%Y-%m-%d at %H:%M %Z}" if began else ""
        found.append(Provenance(f"Sweep {sweep}{when}.", members[0].command))
    return found
