"""Hand orders to submitit, and ``hydra/launcher=submitit_local``.

Hydra's plugin would block until every job has answered, which a job that dies never does on a
Slurm without accounting. So its settings go to submitit directly.
"""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from duelbench.errors import BadInput
from duelbench.sweep.launchers.order import Order
from duelbench.sweep.launchers.queue import Queue, State

#: submitit takes these settings as they are. All others need the cluster's name as a prefix.
_COMMON_SETTINGS = {
    "cpus_per_task",
    "gpus_per_node",
    "mem_gb",
    "name",
    "nodes",
    "stderr_to_stdout",
    "tasks_per_node",
    "timeout_min",
}
_VISIBLE_CARDS = "CUDA_VISIBLE_DEVICES"


def submit_to(
    cluster: str, options: Mapping[str, Any], orders: Sequence[Order], prefix: Sequence[str] = ()
) -> list[Any]:
    """Submit a job for each order to the cluster "slurm" or "local", and return submitit's jobs.

    ``prefix`` is put in front of each order's command.
    """
    settings = {
        name if name in _COMMON_SETTINGS else f"{cluster}_{name}": value
        for name, value in options.items()
    }
    # The number of requeues is the one setting that only the executor's constructor takes.
    requeues_name = f"{cluster}_max_num_timeout"
    requeues = {requeues_name: settings.pop(requeues_name, 0)}

    calls = []
    for order in orders:
        call = submitit.helpers.FunctionSequence()  # unlike a plain function, it can be requeued
        call.add(subprocess.check_call, [*prefix, *order.command(is_local=cluster == "local")])
        calls.append(call)
    try:
        executor = submitit.AutoExecutor(orders[0].path.parent, cluster, **requeues)
        executor.update_parameters(**settings)
        with _outside_any_job():
            return list(executor.submit_array(calls))
    except (FailedJobError, AssertionError, NameError, ValueError, OSError) as error:
        raise BadInput(
            f"the jobs were refused: {str(error).strip()}\nCorrect hydra.launcher.*"
        ) from None


@contextlib.contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide the variables of the Slurm job that this process runs in, if it runs in one.

    A new job inherits the environment, and with it the limits of a job that submits it.
    The variables that say where Slurm's configuration is stay.
    """
    hidden = {}
    if "SLURM_JOB_ID" in os.environ:
        names = [name for name in os.environ if name.startswith("SLURM_") and "CONF" not in name]
        hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


class LocalQueue(Queue):
    """Runs jobs on this machine, through submitit."""

    #: Heats on one machine take turns anyway, and a waiting job would use up its time limit.
    one_at_a_time = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._jobs: dict[Order, Any] = {}

    def submit(self, orders: Sequence[Order], gpus: int) -> None:
        # A local job has what this process has, but submitit would hide or renumber the cards.
        restored = [
            f"{name}={value}"
            for name, value in os.environ.items()
            if name == _VISIBLE_CARDS or name.startswith("SLURM_")
        ]
        prefix = ["env", "-u", _VISIBLE_CARDS, *restored]
        jobs = submit_to("local", self._options, orders, prefix)
        self._jobs.update(zip(orders, jobs, strict=True))

    def states(self) -> dict[Order, State]:
        states = {}
        for order, job in self._jobs.items():
            is_over = job.done()
            states[order] = State(job.job_id, "ended" if is_over else "running", is_over)
        return states

    def cancel(self) -> None:
        for job in self._jobs.values():
            job.cancel()
