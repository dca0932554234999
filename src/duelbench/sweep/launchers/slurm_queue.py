"""``hydra/launcher=submitit_slurm``. States come from ``squeue``, which needs no accounting."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duelbench.errors import BadInput, DuelbenchError
from duelbench.sweep.launchers.order import Order
from duelbench.sweep.launchers.queue import Queue, State

#: Slurm's names for the states of a job that has ended.
_FINAL_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_GPU_KEYS = ("gpus_per_node", "gpus_per_task", "gres", "gpus")
_MEMORY_KEYS = ("mem_gb", "mem_per_cpu", "mem_per_gpu")
#: The pause between two questions to the controller, which many users share. It is this share of
#: the time that has passed, within these bounds.
_PAUSE_SHARE = 0.1
_SHORTEST_PAUSE_S = 2
_LONGEST_PAUSE_S = 30
#: How long a controller that has answered before may stay silent.
_PATIENCE_S = 600
_COMMAND_TIMEOUT_S = 120


@dataclass(frozen=True)
class _ListedJob:
    """One line of ``squeue``."""

    job_id: str  # ``ID_INDEX`` for a job of an array
    slurm_state: str
    reason: str
    script: str

    @property
    def state(self) -> State:
        text = self.slurm_state.lower()
        if self.slurm_state == "PENDING" and self.reason != "None":
            text += f" ({self.reason})"
        return State(self.job_id, text, is_over=self.slurm_state in _FINAL_STATES)


class SlurmQueue(Queue):
    """A sweep's jobs on a Slurm cluster, also those that an earlier driver has submitted."""

    def __init__(self, options: Mapping[str, Any], jobs_folder: Path) -> None:
        self._options = options
        self._jobs_folder = jobs_folder.resolve()
        self._states: dict[Order, State] = {}
        self._created_at = time.monotonic()
        self._next_question_at = self._created_at
        self._answered_at: float | None = None

    def submit(self, orders: Sequence[Order], gpus: int) -> None:
        from duelbench.sweep.launchers.submitit_queue import submit_to

        if "%" in str(self._jobs_folder):
            raise BadInput(
                f"Slurm reads the % in {self._jobs_folder} as a pattern. Rename the folder."
            )
        jobs = submit_to("slurm", with_gpus(with_memory(self._options), gpus), orders)
        for order, job in zip(orders, jobs, strict=True):
            self._states[order] = State(job.job_id, "submitted")

    def states(self) -> dict[Order, State]:
        now = time.monotonic()
        if now >= self._next_question_at:
            try:
                self._update_states()
                self._answered_at = now
            except DuelbenchError:
                # Before a first answer, nothing tells that no earlier job is still at work.
                if self._answered_at is None or now - self._answered_at > _PATIENCE_S:
                    raise
            pause_s = max(_PAUSE_SHARE * (now - self._created_at), _SHORTEST_PAUSE_S)
            self._next_question_at = now + min(pause_s, _LONGEST_PAUSE_S)
        return dict(self._states)

    def cancel(self) -> None:
        self._update_states()  # a submission may have been cut off before its ids were known
        if job_ids := [state.job_id for state in self._states.values() if not state.is_over]:
            _run_slurm("scancel", *job_ids)

    def _update_states(self) -> None:
        """Ask the controller for the state of every job of this sweep."""
        listed = _jobs_of_this_user()
        orders_by_job_id = {state.job_id: order for order, state in self._states.items()}
        # Slurm forgets a job some minutes after its end, so one that it does not list is over.
        for order, state in self._states.items():
            if not state.is_over:
                self._states[order] = State(state.job_id, "gone from the queue", is_over=True)
        for job in listed:
            if job.job_id in orders_by_job_id:
                self._states[orders_by_job_id[job.job_id]] = job.state
            elif not job.state.is_over:
                earlier_order = self._order_of(job)
                if earlier_order:
                    self._states[earlier_order] = job.state

    def _order_of(self, job: _ListedJob) -> Order | None:
        """Return the order of an earlier driver's job, or None if it is no job of this sweep.

        Such a job is known by its script, which lies beside its order.
        """
        submission = Path(job.script).parent.resolve()
        index = job.job_id.partition("_")[2] or "0"
        if submission.parent != self._jobs_folder or not index.isdigit():
            return None
        return Order.at(submission, int(index))


def with_gpus(options: Mapping[str, Any], gpus: int) -> dict[str, Any]:
    """Return the settings with a request for the cells' cards, unless they have their own."""
    settings = dict(options)
    for name, value in (options.get("additional_parameters") or {}).items():
        settings[name.replace("-", "_")] = value
    if not gpus or any(settings.get(key) is not None for key in _GPU_KEYS):
        return dict(options)
    return {**options, "gpus_per_node": gpus}


def with_memory(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings without the preset's ``mem: 0`` if they ask for a size of their own.

    The preset's value would win over that size.
    """
    memory_keys = [key for key in _MEMORY_KEYS if options.get(key) is not None]
    if not memory_keys:
        return dict(options)
    additional = dict(options.get("additional_parameters") or {})
    size = additional.pop("mem", 0)
    if str(size) != "0":
        raise BadInput(
            f"hydra.launcher.{memory_keys[0]} and additional_parameters.mem={size} both set the "
            "job's memory. Keep one."
        )
    return {**options, "additional_parameters": additional}


def _jobs_of_this_user() -> list[_ListedJob]:
    listing = _run_slurm(
        "squeue",
        "--noheader",
        "--all",
        "--array",
        "--states=all",
        f"--user={os.getuid()}",
        "--format=%i|%T|%r|%o",
    )
    # The script comes last, since its path may itself hold a bar.
    rows = [line.split("|", 3) for line in listing.splitlines()]
    return [_ListedJob(*row) for row in rows if len(row) == 4]


def _run_slurm(*command: str) -> str:
    """Run one of Slurm's commands, and return what it prints."""
    # A user's defaults for these commands could hide our jobs, or ask before each.
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    try:
        process = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            env=variables,
            timeout=_COMMAND_TIMEOUT_S,
        )
        if process.returncode == 0:
            return process.stdout
        cause = process.stderr.strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    raise DuelbenchError(f"{command[0]} failed: {cause}. Jobs that were submitted may still run.")
