"""``duelbench resume [SWEEP_DIR]``"""

import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace

from duelbench.cells import Setup
from duelbench.commands.arguments import one_sweep
from duelbench.config import paths, stored
from duelbench.errors import BadInput
from duelbench.measure import machine
from duelbench.report.environment import in_tags
from duelbench.results import Record
from duelbench.store import address
from duelbench.store.folder import latest_here, open_sweep


def main(options: Namespace) -> int:
    folder, tracking = one_sweep(options.arguments, "resume")
    sweep = open_sweep(folder or latest_here())
    sweep = replace(
        sweep, plan=replace(sweep.plan, settings=replace(sweep.plan.settings, fail_fast=False))
    )
    uri = address.resolve_uri(tracking.uri or sweep.store())
    with sweep.claimed():
        contents = sweep.read(verify=True)
        missing = [cell for rivals in contents.unfinished for cell in rivals]
        if not options.trust:
            stored.require_consent(missing)
        for python in {cell.setup.python for cell in missing if cell.setup.python}:
            paths.interpreter(python)
        earlier = [] if options.allow_mixed else [cell.record for cell in contents.saved]
        guard = _Guard(earlier)
        if missing:
            guard.check_machine()
        for damage in contents.damage:
            print(f"{damage} Its workload is measured again.", file=sys.stderr)
        if address.without_password(uri) != sweep.plan.tracking.uri:
            print(f"The runs go to {address.without_password(uri)}.", file=sys.stderr)
        print(
            f"Resuming {sweep.folder}: {len(missing)} of {len(sweep.plan.cells)} cells to measure.",
            file=sys.stderr,
        )
        from duelbench.commands.completion import complete, store_opener

        open_store = store_opener(uri, tracking.experiment or sweep.plan.tracking.experiment)
        for rivals in contents.unfinished:
            sweep.set_aside(rivals)
        return complete(sweep, contents, open_store, on_load=guard.check_worker)


class _Guard:
    """Keeps one sweep to one kind of machine and one version of each library."""

    def __init__(self, earlier: Sequence[Record]) -> None:
        self._earlier = earlier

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
