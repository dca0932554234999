"""What one job is to measure, as a file in the sweep's folder."""

import itertools
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from duelbench.core.cells import Heat
from duelbench.errors import StoreError
from duelbench.protocol.booting import boot_command
from duelbench.store.folder import files
from duelbench.sweep.environment_check import Scope


@dataclass(frozen=True)
class Order:
    """``jobs/SUBMISSION/HEAT.json``, both counted from 0."""

    path: Path

    @classmethod
    def at(cls, submission: Path, place: int) -> "Order":
        return cls(submission / f"{place}.json")

    @property
    def sweep_folder(self) -> Path:
        return self.path.parents[2]

    @property
    def log(self) -> Path:
        return self.path.with_suffix(".log")

    @property
    def doing(self) -> Path:
        """A file with one line, in which the job last said what its workers were doing."""
        return self.path.with_suffix(".doing")

    def read(self) -> tuple[list[str], Scope]:
        """The races' ids, and what the node has to match."""
        try:
            document = json.loads(self.path.read_bytes())
            return document["workloads"], document["must_match"]
        except (OSError, ValueError, LookupError) as error:
            raise StoreError(f"{self.path} is damaged ({error}). Cancel its job.") from None

    def command(self, *, is_local: bool) -> list[str]:
        """It loads duelbench by its path, so a checkout needs no install and no PYTHONPATH."""
        arguments = (str(self.path), "local" if is_local else "remote")
        return boot_command(
            sys.executable, "duelbench.sweep.launchers.node", "main", *arguments, direct=False
        )


def write_orders(jobs_folder: Path, heats: Sequence[Heat], must_match: Scope) -> list[Order]:
    folders = (jobs_folder / str(number) for number in itertools.count())
    submission = next(folder for folder in folders if not folder.exists())
    try:
        submission.mkdir(parents=True)
    except OSError as error:
        raise StoreError.of("create", submission, error) from None
    orders = [Order.at(submission, place) for place in range(len(heats))]
    for order, heat in zip(orders, heats, strict=True):
        ids = [race[0].race_id for race in heat]
        files.write_file(order.path, json.dumps({"workloads": ids, "must_match": must_match}))
    return orders
