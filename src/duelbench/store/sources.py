"""Results from wherever the user points: a folder, a sweep's id, or a filter."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from duelbench.errors import BadInput
from duelbench.keys import Tracking
from duelbench.results import Result
from duelbench.store.address import resolve_uri
from duelbench.store.folder import Sweep, latest_here, open_sweep, sweeps_here

_SWEEP_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_RUN_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Source:
    results: list[Result]
    sweep: Sweep | None = None
    gaps: list[str] = field(default_factory=list)  # sentences on what is missing or damaged


def read_source(sweep: str | Path | None, where: str | None, tracking: Tracking) -> Source:
    if sweep is not None and where is not None:
        raise BadInput(f"give either the sweep {sweep} or a filter, not both.")
    if where is not None:
        return _from_mlflow(tracking, where=where)
    name = str(latest_here() if sweep is None else sweep)
    if not Path(name).exists() and (_SWEEP_ID.fullmatch(name) or _RUN_ID.fullmatch(name)):
        folder = next((path for _, own_id, path in sweeps_here() if own_id == name), None)
        return _from_folder(folder) if folder else _from_mlflow(tracking, name=name)
    return _from_folder(Path(name))


def _from_folder(folder: Path) -> Source:
    sweep = open_sweep(folder)
    contents = sweep.read()
    return Source([saved.result for saved in contents.saved], sweep, sweep.gaps(contents))


def _from_mlflow(tracking: Tracking, where: str = "", name: str = "") -> Source:
    from duelbench.store import runs

    reader = runs.Reader(resolve_uri(tracking.uri), tracking.experiment)
    if name:
        where = runs.of_sweep(reader.sweep_of(name) if _RUN_ID.fullmatch(name) else name)
    results = [runs.result_of(run) for run in reader.cells_matching(where)]
    planned = results[0].sweep_cells if name else 0
    gaps = [f"MLflow has {len(results)} of {planned} cells. `duelbench resume` adds the rest."]
    return Source(results, gaps=gaps if len(results) < planned else [])
