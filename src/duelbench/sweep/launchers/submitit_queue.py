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

_SHARED = (
    *("name", "timeout_min", "mem_gb", "nodes", "tasks_per_node", "cpus_per_task"),
    *("gpus_per_node", "stderr_to_stdout"),
)


def submit_to(
    cluster: str, options: Mapping[str, Any], orders: Sequence[Order], before: Sequence[str] = ()
) -> list[Any]:
    """Returns submitit's jobs. ``before`` is put in front of each order's command."""
    settings = {key if key in _SHARED else f"{cluster}_{key}": v for key, v in options.items()}
    requeues = f"{cluster}_max_num_timeout"
    calls = [submitit.helpers.FunctionSequence() for _ in orders]  # which submitit can requeue
    for call, order in zip(calls, orders, strict=True):
        call.add(subprocess.check_call, [*before, *order.command(is_local=cluster == "local")])
    try:
        executor = submitit.AutoExecutor(
            orders[0].path.parent, cluster, **{requeues: settings.pop(requeues, 0)}
        )
        executor.update_parameters(**settings)
        with _outside_any_job():
            return list(executor.submit_array(calls))
    except (FailedJobError, AssertionError, NameError, ValueError, OSError) as error:
        raise BadInput(
            f"the jobs were refused: {str(error).strip()}\nCorrect hydra.launcher.*"
        ) from None


@contextlib.contextmanager
def _outside_any_job() -> Iterator[None]:
    """A job inherits the environment, and with it the limits of a job that submits it."""
    is_inside = "SLURM_JOB_ID" in os.environ
    names = [n for n in os.environ if is_inside and n.startswith("SLURM_") and "CONF" not in n]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


class LocalQueue(Queue):
    #: Heats on one machine take turns anyway, and a waiting job would use up its time limit.
    one_at_a_time = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._jobs: dict[Order, Any] = {}

    def submit(self, orders: Sequence[Order], gpus: int) -> None:
        # A local job has what this process has, but submitit would hide or renumber the cards.
        cards = "CUDA_VISIBLE_DEVICES"
        kept = [f"{n}={v}" for n, v in os.environ.items() if n == cards or n.startswith("SLURM_")]
        jobs = submit_to("local", self._options, orders, ["env", "-u", cards, *kept])
        self._jobs |= dict(zip(orders, jobs, strict=True))

    def states(self) -> dict[Order, State]:
        return {
            order: State(job.job_id, "ended", True) if job.done() else State(job.job_id, "running")
            for order, job in self._jobs.items()
        }

    def cancel(self) -> None:
        for job in self._jobs.values():
            job.cancel()
