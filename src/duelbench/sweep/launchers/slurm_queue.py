"""``hydra/launcher=submitit_slurm``. States come from ``squeue``, which needs no accounting."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from duelbench.errors import BadInput, DuelbenchError
from duelbench.sweep.launchers.order import Order
from duelbench.sweep.launchers.queue import Queue, State

_OVER = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
_GPU_KEYS = ("gpus_per_node", "gpus_per_task", "gres", "gpus")
_MEMORY_KEYS = ("mem_gb", "mem_per_cpu", "mem_per_gpu")
#: Seconds between two questions to the controller, which many users share.
_SOONEST_S, _LATEST_S = 2, 30
_PATIENCE_S = 600


class SlurmQueue(Queue):
    def __init__(self, options: Mapping[str, Any], jobs_folder: Path) -> None:
        self._options, self._folder = options, jobs_folder.resolve()
        self._states: dict[Order, State] = {}
        self._began = self._next_look = time.monotonic()
        self._answered: float | None = None

    def submit(self, orders: Sequence[Order], gpus: int) -> None:
        from duelbench.sweep.launchers.submitit_queue import submit_to

        if "%" in str(self._folder):
            raise BadInput(f"Slurm reads the % in {self._folder} as a pattern. Rename the folder.")
        jobs = submit_to("slurm", with_gpus(with_memory(self._options), gpus), orders)
        for order, job in zip(orders, jobs, strict=True):
            self._states[order] = State(job.job_id, "submitted")

    def states(self) -> dict[Order, State]:
        if (now := time.monotonic()) >= self._next_look:
            try:
                self._look()
                self._answered = now
            except DuelbenchError:
                # Before a first answer, nothing tells that no earlier job is still at work.
                if self._answered is None or now - self._answered > _PATIENCE_S:
                    raise
            self._next_look = now + min(max((now - self._began) / 10, _SOONEST_S), _LATEST_S)
        return dict(self._states)

    def _look(self) -> None:
        listing = _slurm(
            *("squeue", "--noheader", "--all", "--array", "--states=all"),
            *(f"--user={os.getuid()}", "--format=%i|%T|%r|%o"),
        )
        known = {state.job_id: order for order, state in self._states.items()}
        # Slurm forgets a job some minutes after its end.
        self._states = {
            order: state if state.is_over else State(state.job_id, "gone from the queue", True)
            for order, state in self._states.items()
        }
        for line in listing.splitlines():
            if line.count("|") < 3:
                continue
            job_id, state, reason, script = line.split("|", 3)
            order = known.get(job_id) or (state not in _OVER and self._order_of(job_id, script))
            if order:
                why = f" ({reason})" if state == "PENDING" and reason != "None" else ""
                self._states[order] = State(job_id, state.lower() + why, state in _OVER)

    def _order_of(self, job_id: str, script: str) -> Order | None:
        """An earlier driver's job is known by its script, which lies beside its order."""
        submission, place = Path(script).parent.resolve(), job_id.partition("_")[2] or "0"
        is_ours = submission.parent == self._folder and place.isdigit()
        return Order.at(submission, int(place)) if is_ours else None

    def cancel(self) -> None:
        self._look()  # a submission may have been cut off before its ids were known
        if ids := [state.job_id for state in self._states.values() if not state.is_over]:
            _slurm("scancel", *ids)


def with_gpus(options: Mapping[str, Any], gpus: int) -> dict[str, Any]:
    """Ask for the cards that the cells need, unless the settings have their own way to."""
    extra = options.get("additional_parameters") or {}
    asked = {**options, **{key.replace("-", "_"): value for key, value in extra.items()}}
    if not gpus or any(asked.get(key) is not None for key in _GPU_KEYS):
        return dict(options)
    return {**options, "gpus_per_node": gpus}


def with_memory(options: Mapping[str, Any]) -> dict[str, Any]:
    """A size that is asked for replaces the preset's ``mem: 0``, which would win over it."""
    extra = dict(options.get("additional_parameters") or {})
    asked = [key for key in _MEMORY_KEYS if options.get(key) is not None]
    if asked and "mem" in extra and str(size := extra.pop("mem")) != "0":
        raise BadInput(
            f"hydra.launcher.{asked[0]} and additional_parameters.mem={size} both set the job's "
            "memory. Keep one."
        )
    return {**options, "additional_parameters": extra} if asked else dict(options)


def _slurm(*command: str) -> str:
    # A user's defaults for these commands could hide our jobs, or ask before each.
    environment = {n: v for n, v in os.environ.items() if not n.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=environment, timeout=120
        )
        if not done.returncode:
            return done.stdout
        cause = done.stderr.strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    raise DuelbenchError(f"{command[0]} failed: {cause}. Jobs that were submitted may still run.")
