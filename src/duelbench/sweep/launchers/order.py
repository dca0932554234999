"""What one job is to measure, as a file in the sweep's folder."""

import itertools
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from duelbench.core.cells import Heat
from duelbench.errors import StoreError
from duelbench.protocol.booting import boot_command
from duelbench.store.folder import files
from duelbench.sweep.environment_check import Scope


class Assignment(NamedTuple):
    """What an order asks of its job."""

    race_ids: list[str]
    must_match: Scope  # the finished cells whose equipment the node has to match


@dataclass(frozen=True)
class Order:
    """The file ``jobs/SUBMISSION/HEAT.json``, in which both names are numbers from 0."""

    path: Path

    @classmethod
    def at(cls, submission: Path, index: int) -> "Order":
        """Return the order of the heat with this index, in that submission's folder."""
        return cls(submission / f"{index}.json")

    @property
    def sweep_folder(self) -> Path:
        return self.path.parents[2]

    @property
    def log(self) -> Path:
        """The file that gets all that the job prints."""
        return self.path.with_suffix(".log")

    @property
    def activity_file(self) -> Path:
        """A file with one line, in which the job last said what its workers were doing."""
        return self.path.with_suffix(".doing")

    def submitit_logs(self, job_id: str) -> list[Path]:
        """Return the files that get what Slurm and submitit print about the job, errors first.

        Only these tell why a job ended before duelbench began, such as for want of its Python.
        """
        return [self.path.with_name(f"{job_id}_0_log.{stream}") for stream in ("err", "out")]

    def read(self) -> Assignment:
        try:
            document = json.loads(self.path.read_bytes())
            return Assignment(document["workloads"], document["must_match"])
        except (OSError, ValueError, LookupError) as error:
            raise StoreError(f"{self.path} is damaged ({error}). Cancel its job.") from None

    def command(self, *, is_local: bool) -> list[str]:
        """Return the command that runs this order's job.

        It loads duelbench by its path, so a checkout needs no install and no PYTHONPATH.
        """
        arguments = (str(self.path), "local" if is_local else "remote")
        return boot_command(
            sys.executable, "duelbench.sweep.launchers.node", "main", *arguments, direct=False
        )


def write_orders(jobs_folder: Path, heats: Sequence[Heat], must_match: Scope) -> list[Order]:
    """Write an order for each heat into a new submission's folder, and return the orders."""
    folders = (jobs_folder / str(number) for number in itertools.count())
    submission = next(folder for folder in folders if not folder.exists())
    try:
        submission.mkdir(parents=True)
    except OSError as error:
        raise StoreError.of("create", submission, error) from None
    orders = [Order.at(submission, index) for index in range(len(heats))]
    for order, heat in zip(orders, heats, strict=True):
        document = {"workloads": [race[0].race_id for race in heat], "must_match": must_match}
        files.write_file(order.path, json.dumps(document))
    return orders
