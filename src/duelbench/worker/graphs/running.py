"""Run one pass in a helper process, and finish the folder that it wrote."""

import importlib
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.graphs import files, unkeyed
from duelbench.worker.graphs.files import Description
from duelbench.worker.graphs.passes import Pass
from duelbench.worker.process import helpers


def apply(job: Job, step: Pass, source: Path, target: Path, calibration: Inputs | None) -> None:
    """Have a helper fill the folder ``target`` with what the pass makes of ``source``."""
    description = Description.read(source)
    if description.only_per_shape:  # nothing will open this graph, so no time is spent on it
        replace(description, has_graph=False).write(target)
        return
    calibration_file = None
    if calibration:
        calibration_file = str(Path(job.scratch, "calibration.npz"))
        calibration.save(Path(calibration_file))
    fields = vars(step) | {"settings": dict(step.settings), "files": list(map(str, step.files))}
    arguments = fields, str(source), str(target), calibration_file
    tags = helpers.call(sys.executable, f"{__name__}.run_in_helper", job, *arguments)
    _check_written(step, target)
    shutil.copyfile(source / files.PROBE, target / files.PROBE)  # for a later quantiser
    replace(description, facts=description.facts | tags).write(target)


def run_in_helper(
    job: Job, fields: dict[str, Any], source: str, target: str, calibration_file: str | None
) -> dict[str, str]:
    """Call the function of the pass with these fields, and return its tags."""
    step = Pass(**fields)
    settings = dict(step.settings)
    if calibration_file:
        settings["calibration"] = Inputs.load(calibration_file)
    if step.is_built_in:
        return _call(step, Path(source), Path(target), settings)
    if job.backend_path and job.backend_path not in sys.path:
        sys.path.append(job.backend_path)
    # A user's pass reads a copy, since it or its libraries may write beside what they read.
    with tempfile.TemporaryDirectory(dir=job.scratch) as copy:
        shutil.copytree(source, copy, dirs_exist_ok=True)
        with unkeyed.refused(step, own_folders=[Path(job.scratch), Path(target)]):
            return _call(step, Path(copy), Path(target), settings)


def _call(step: Pass, source: Path, target: Path, settings: dict[str, Any]) -> dict[str, str]:
    function = getattr(importlib.import_module(step.module), step.function.rpartition(".")[2])
    tags = function(source, target, **settings)
    if tags is None:
        return {}
    if not isinstance(tags, Mapping):
        raise RuntimeError(
            f"{step.function} returned a {type(tags).__name__}; "
            "write the graph into its second argument, and return a dict of tags or nothing"
        )
    return {str(name): str(value) for name, value in tags.items()}


def _check_written(step: Pass, target: Path) -> None:
    if not files.graph_files(target):
        raise RuntimeError(
            f"{step.function} wrote no graph; write it into the folder that is its second argument"
        )
    for path in target.iterdir():
        # A link could lead to a graph that is changed or removed later.
        if path.is_symlink() or not path.is_file():
            raise RuntimeError(f"{step.function} left {path.name}; write only plain files")
