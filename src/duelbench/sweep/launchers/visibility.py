"""Check that a cluster's node sees the files that the submitter saw.

A job that went on without them would save its cells as ``unavailable``. Those count as finished,
so ``resume`` could not measure them once the files are there.
"""

import os
import socket
from collections.abc import Iterable

from duelbench.core.cells import Cell
from duelbench.data.source import digest_of
from duelbench.errors import BadInput

#: Where Slurm starts a job whose node lacks the folder from which it was submitted.
_SLURMS_FALLBACK_FOLDER = "/tmp"


def check_node_sees(cells: Iterable[Cell]) -> None:
    """Refuse if this node lacks a path that the cells need, or has other data at that path."""
    problems = [problem for cell in cells for problem in _problems_of(cell)]
    submitted_from = os.environ.get("SLURM_SUBMIT_DIR")
    has_fallen_back = os.getcwd() == _SLURMS_FALLBACK_FOLDER
    if submitted_from and has_fallen_back and not os.path.isdir(submitted_from):
        problems.append(f"cannot see the working folder {submitted_from}")
    if problems:
        raise BadInput(
            f"the node {socket.gethostname()} {', and '.join(dict.fromkeys(problems))}.\n"
            "Start the sweep again with its files on a file system that the nodes share. "
            "Or give the nodes the same files at the same paths, and resume."
        )


def _problems_of(cell: Cell) -> list[str]:
    """Describe each of the cell's paths that is missing here, or that holds other data."""
    workload = cell.workload
    values_by_key = {
        "data": workload.data,
        "checkpoint": workload.source,
        "module_dir": workload.module_dir,
        "python": cell.setup.python,
        "framework.path": cell.setup.backend_path,
    }
    # Planning has made every path absolute. Other values are names, such as a Hub id.
    paths = {key: value for key, value in values_by_key.items() if value and os.path.isabs(value)}
    missing = [key for key, path in paths.items() if not os.path.exists(path)]
    problems = [f"cannot see {key}={paths[key]}" for key in missing]
    has_data = "data" in paths and "data" not in missing
    if has_data and digest_of(paths["data"]) != workload.data_digest:
        problems.append(f"finds other contents in data={paths['data']} than the sweep began with")
    return problems
