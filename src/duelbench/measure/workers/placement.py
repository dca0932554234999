"""Whether this machine has room for a setup's instances, and which cores each one gets."""

import sys
from collections.abc import Iterable

from duelbench.core.keys import Setup
from duelbench.errors import BadInput
from duelbench.measure.host import machine
from duelbench.measure.workers.environment import threads_of
from duelbench.portable.placing import cores_of_instances


def why_no_room(setup: Setup) -> str | None:
    """Return why the setup's instances cannot each have cores of their own here, if that is so."""
    if setup.instances == 1:
        return None
    if sys.platform != "linux":
        return f"instances={setup.instances} needs Linux, which gives a process cores of its own"
    needed = setup.instances * threads_of(setup)
    usable = machine.usable_cores()
    if needed <= usable:
        return None
    lack = f"needs {needed} cores, and this machine lets it use {usable}"
    if setup.instances > usable:
        return f"instances={setup.instances} {lack}; use at most instances={usable}"
    return (
        f"instances={setup.instances} with threads={setup.threads} {lack}; "
        "leave threads out, and the instances share the cores evenly"
    )


def check_room(setups: Iterable[Setup]) -> None:
    """Refuse setups that are to run on this machine, if any has more instances than fit."""
    for setup in setups:
        if reason := why_no_room(setup):
            raise BadInput(f"{reason}.")


def cores_of(setup: Setup, instance: int) -> list[int]:
    """Return the cores that one instance is held to. A lone one is held to none."""
    if setup.instances == 1:
        return []
    return cores_of_instances(setup.instances, threads_of(setup))[instance]
