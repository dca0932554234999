"""Measure and upload what a stored sweep lacks."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from duelbench.config import data_keys, launcher, paths, stored
from duelbench.config.variables import check_variables
from duelbench.core.cells import Cell
from duelbench.core.keys import Tracking
from duelbench.core.secrecy import without_password
from duelbench.errors import BadInput
from duelbench.store import address
from duelbench.store.folder.finding import last_stage, latest_here, store_of
from duelbench.store.folder.sweep_folder import Sweep, open_sweep
from duelbench.sweep.environment_check import SameEquipment, Scope
from duelbench.sweep.launchers.watch import check_can_launch, slurm_jobs_at_work
from duelbench.sweep.streams import outliving_readers


@outliving_readers()
def resume(
    folder: str | None, tracking: Tracking, overrides: Sequence[str], options: Namespace
) -> int:
    sweep = open_sweep(last_stage(folder) if folder else latest_here())
    sweep = replace(
        sweep, plan=replace(sweep.plan, settings=replace(sweep.plan.settings, fail_fast=False))
    )
    uri = address.resolve_uri(tracking.uri or store_of(sweep))
    must_match: Scope = "nothing" if options.allow_mixed else "sweep"
    with sweep.claimed():
        contents = sweep.read(verify=True)
        missing = [cell for race in contents.unfinished for cell in race]
        if missing:
            chosen = _launcher_for(sweep, missing, overrides, options)
            for python in {cell.setup.python for cell in missing if cell.setup.python}:
                paths.interpreter(python)
            check_variables(missing)
            data_keys.read(missing)
            if not chosen.is_remote:  # a node checks for itself
                SameEquipment(contents.measured, must_match).check_machine(missing)
            if overrides:
                sweep.save_launcher(chosen)
        for damage in contents.damage:
            print(f"{damage} Its race is measured again.", file=sys.stderr)
        if without_password(uri) != sweep.plan.tracking.uri:
            print(f"The runs go to {without_password(uri)}.", file=sys.stderr)
        print(
            f"Resuming {sweep.folder}: {len(missing)} of {len(sweep.plan.cells)} cells to measure.",
            file=sys.stderr,
        )
        if contents.begun:
            kept = sum(so_far.sets for so_far in contents.begun.values())
            print(f"Their races' {kept} finished sets of processes are kept.", file=sys.stderr)
        from duelbench.sweep.runner import run_sweep, store_opener

        experiment = tracking.experiment or sweep.plan.tracking.experiment
        open_store = store_opener(uri, experiment, None if tracking.experiment else sweep)
        if open_store().has_other_results(sweep, contents.saved):
            sweep = sweep.with_new_id()
            print(
                "Another copy of this folder has uploaded results of its own, which stay. "
                f"This one goes on as the sweep {sweep.id}.",
                file=sys.stderr,
            )
        for race in contents.damaged:
            sweep.set_aside(race)
        return run_sweep(sweep, contents, open_store, must_match)


def _launcher_for(
    sweep: Sweep, missing: Sequence[Cell], overrides: Sequence[str], options: Namespace
) -> launcher.Launcher:
    earlier = sweep.launcher()
    if not options.trust:
        is_replaced = launcher.names_launcher(overrides)
        stored.require_consent(missing, also=[] if is_replaced else earlier.choices_of_code())
    chosen = launcher.changed(earlier, overrides, options.config_dir)
    check_can_launch(chosen)
    if earlier.is_remote and not chosen.is_remote and (ids := slurm_jobs_at_work(sweep)):
        raise BadInput(
            f"Slurm jobs are still measuring {sweep.folder}. "
            f"Resume without hydra/launcher, or first run: scancel {' '.join(ids)}"
        )
    return chosen
