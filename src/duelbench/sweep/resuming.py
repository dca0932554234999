"""Measure and upload what a stored sweep lacks."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from duelbench.config import data_keys, launcher, paths, stored
from duelbench.config.launcher import Launcher
from duelbench.config.variables import check_variables
from duelbench.core.cells import Cell
from duelbench.core.keys import Tracking
from duelbench.core.secrecy import without_password
from duelbench.errors import BadInput
from duelbench.store import address
from duelbench.store.folder.finding import last_stage, latest_here, store_of
from duelbench.store.folder.sweep_folder import Contents, Sweep, open_sweep
from duelbench.sweep.environment_check import SameEquipment, Scope
from duelbench.sweep.launchers.watch import check_can_launch, slurm_jobs_at_work
from duelbench.sweep.streams import outliving_readers

if TYPE_CHECKING:
    from duelbench.sweep.runner import Runner


@outliving_readers()
def resume(
    folder: str | None,
    tracking: Tracking,
    *,
    launcher_overrides: Sequence[str],
    config_dirs: Sequence[str],
    trust: bool,
    allow_mixed: bool,
) -> int:
    """Take the sweep in ``folder``, or else the latest here, to its end. Return the exit code.

    What ``tracking`` leaves open stays as the sweep began. ``trust`` lets the stored config choose
    the code that runs, and ``allow_mixed`` accepts other hardware or versions than before.
    """
    sweep = _without_fail_fast(open_sweep(last_stage(folder) if folder else latest_here()))
    uri = address.resolve_uri(tracking.uri or store_of(sweep))
    must_match: Scope = "nothing" if allow_mixed else "sweep"
    with sweep.claimed():
        contents = sweep.read(verify=True)
        missing = [cell for race in contents.unfinished for cell in race]
        if missing:
            if not trust:
                _require_consent(sweep, missing, launcher_overrides)
            chosen = _launcher_for(sweep, launcher_overrides, config_dirs)
            check_can_measure(missing)
            if not chosen.is_remote:  # a cluster's node checks its own machine
                SameEquipment(contents.measured, must_match).check_machine(missing)
            if launcher_overrides:
                sweep.save_launcher(chosen)
        _announce(sweep, contents, uri)

        # The runner is slow to import, which a refusal should not cost.
        from duelbench.sweep.finishing import finish

        runner = _runner_for(sweep, contents, uri, tracking.experiment)
        for race in contents.damaged:
            runner.sweep.set_aside(race)
        return finish(runner, contents, must_match=must_match)


def _without_fail_fast(sweep: Sweep) -> Sweep:
    settings = replace(sweep.plan.settings, fail_fast=False)
    return replace(sweep, plan=replace(sweep.plan, settings=settings))


def _require_consent(sweep: Sweep, cells: Sequence[Cell], overrides: Sequence[str]) -> None:
    """Refuse if the stored cells, or a stored launcher that stays in use, choose code to run."""
    stored_launcher = sweep.launcher()
    if launcher.names_launcher(overrides):
        stored.require_consent(cells, also=[])
    else:
        stored.require_consent(cells, also=stored_launcher.choices_of_code())


def _launcher_for(sweep: Sweep, overrides: Sequence[str], config_dirs: Sequence[str]) -> Launcher:
    """Return the stored launcher as the overrides change it. Refuse one that cannot run now."""
    earlier = sweep.launcher()
    chosen = launcher.changed(earlier, overrides, config_dirs)
    check_can_launch(chosen)
    if earlier.is_remote and not chosen.is_remote:
        job_ids = slurm_jobs_at_work(sweep)
        if job_ids:
            raise BadInput(
                f"Slurm jobs are still measuring {sweep.folder}. "
                f"Resume without hydra/launcher, or first run: scancel {' '.join(job_ids)}"
            )
    return chosen


def check_can_measure(cells: Sequence[Cell]) -> None:
    """Refuse unless the cells' interpreters, secret variables and data are all still there."""
    for python in {cell.setup.python for cell in cells if cell.setup.python}:
        paths.interpreter(python)
    check_variables(cells)
    data_keys.read(cells)


def _announce(sweep: Sweep, contents: Contents, uri: str) -> None:
    """Say what is going to be measured, what is kept, and where the runs go."""
    for damage in contents.damage:
        _say(f"{damage} Its race is measured again.")
    if without_password(uri) != sweep.plan.tracking.uri:
        _say(f"The runs go to {without_password(uri)}.")
    cells_left = sum(len(race) for race in contents.unfinished)
    _say(f"Resuming {sweep.folder}: {cells_left} of {len(sweep.plan.cells)} cells to measure.")
    if contents.begun:
        sets_kept = sum(progress.sets for progress in contents.begun.values())
        _say(f"Their races' {sets_kept} finished sets of processes are kept.")


def _runner_for(sweep: Sweep, contents: Contents, uri: str, experiment: str | None) -> "Runner":
    """Open the store, and return the sweep's runner.

    The sweep gets a new id if another copy of its folder has uploaded other results.
    """
    from duelbench.sweep.runner import Runner, store_opener

    if experiment:
        open_store = store_opener(uri, experiment)
    else:
        open_store = store_opener(uri, sweep.plan.tracking.experiment, follow=sweep)
    if open_store().has_other_results(sweep, contents.saved):
        sweep = sweep.with_new_id()
        _say(
            "Another copy of this folder has uploaded results of its own, which stay. "
            f"This one goes on as the sweep {sweep.id}."
        )
    return Runner(sweep, open_store)


def _say(line: str) -> None:
    print(line, file=sys.stderr)
