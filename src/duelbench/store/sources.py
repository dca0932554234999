"""Results from wherever the user points: a folder, a sweep's id, or a filter."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from duelbench.core.cells import grouped
from duelbench.core.decision import Decision
from duelbench.core.keys import Tracking
from duelbench.core.results import Result, Sample
from duelbench.errors import BadInput, StoreError, nearest
from duelbench.store.address import resolve_uri
from duelbench.store.folder.cellfiles import SAMPLES, samples_in
from duelbench.store.folder.finding import folder_with_id, latest_here, sweep_named
from duelbench.store.folder.sweep_folder import Sweep, open_sweep

if TYPE_CHECKING:
    from duelbench.store.mlflow.runs import Reader

_SWEEP_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
RUN_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Source:
    """Results that were read from a folder or from MLflow."""

    results: list[Result]
    gaps: list[str]  # sentences on what is missing or damaged
    samples_file: Callable[[Result], bytes]  # reads a result's ``samples.csv``
    sweep: Sweep | None = None  # if they were read from its folder
    decision: Decision | None = None  # if they are a race of a ``tune``

    def against(self, baseline: str) -> "Source":
        """Return it with speed-ups over another baseline, computed from the stored samples."""
        from duelbench.stats.analysis import compared

        labels = {result.label.lower(): result.label for result in self.results}
        label = labels.get(baseline.lower())
        if not label:
            advice = nearest(baseline, labels.values())
            raise BadInput(f"--baseline {baseline} is the label of no cell here. {advice}")
        results = []
        for race in grouped(self.results, lambda result: result.race).values():
            samples = {result.cell_id: self._samples_of(result) for result in race}
            results += compared(race, samples, label)
        return replace(self, results=results)

    def _samples_of(self, result: Result) -> list[Sample]:
        if not result.timing:
            return []
        try:
            samples = samples_in(self.samples_file(result))
            if len(samples) != result.timing.samples:
                raise ValueError(f"it has {len(samples)} of {result.timing.samples:.0f} samples")
        except OSError as error:
            raise StoreError.of("read", error.filename, error) from None
        except (ValueError, TypeError) as error:
            cell = f"cell {result.position} of sweep {result.sweep}"
            raise StoreError(f"{SAMPLES} of {cell} is damaged ({error}).") from None
        return samples


def read_source(
    sweep: str | Path | None, where: str | None, tracking: Tracking, baseline: str | None = None
) -> Source:
    """Read the named sweep, or the runs that match the filter, or else the latest sweep here."""
    if sweep is not None and where is not None:
        raise BadInput(f"give either the sweep {sweep} or a filter, not both.")
    if where is not None:
        source = _read_runs(_reader_of(tracking), where)
    else:
        name = str(latest_here()) if sweep is None else sweep_named(sweep)
        folder = _folder_of(name)
        # Another baseline needs the samples, so those are verified too.
        source = (
            _read_folder(folder, verify=bool(baseline)) if folder else read_sweep(name, tracking)
        )
    return source if baseline is None else source.against(baseline)


def read_sweep(sweep_or_run_id: str, tracking: Tracking) -> Source:
    """Read a sweep from MLflow alone, so that its id is never taken for a path."""
    from duelbench.store.mlflow import runs

    reader = _reader_of(tracking)
    is_run_id = RUN_ID.fullmatch(sweep_or_run_id)
    sweep_id = reader.sweep_of(sweep_or_run_id) if is_run_id else sweep_or_run_id
    source = _read_runs(reader, runs.of_sweep(sweep_id))
    decision = reader.decision_of(source.results[0].sweep)
    return replace(source, gaps=gaps_in(source.results), decision=decision)


def gaps_in(results: Sequence[Result]) -> list[str]:
    """Return a sentence on the cells that MLflow lacks of one sweep, if it lacks any."""
    planned = results[0].sweep_cells
    if len(results) >= planned:
        return []
    return [f"MLflow has {len(results)} of {planned} cells. `duelbench resume` adds the rest."]


def _folder_of(name: str) -> Path | None:
    """Return the folder that a name stands for, or None for an id that only MLflow can know."""
    is_id = _SWEEP_ID.fullmatch(name) or RUN_ID.fullmatch(name)
    if is_id and not os.path.exists(name):
        return folder_with_id(name)
    return Path(name)


def _read_folder(folder: Path, *, verify: bool) -> Source:
    sweep = open_sweep(folder)
    contents = sweep.read(verify=verify)
    sample_paths = {saved.result.cell_id: saved.folder / SAMPLES for saved in contents.saved}
    return Source(
        results=[saved.result for saved in contents.saved],
        gaps=sweep.gaps(contents),
        samples_file=lambda result: sample_paths[result.cell_id].read_bytes(),
        sweep=sweep,
        decision=sweep.decision(),
    )


def _reader_of(tracking: Tracking) -> "Reader":
    from duelbench.store.mlflow.runs import Reader

    return Reader(resolve_uri(tracking.uri), tracking.experiment)


def _read_runs(reader: "Reader", where: str) -> Source:
    from duelbench.store.mlflow import runs

    return Source(
        results=[runs.result_of(run) for run in reader.cells_matching(where)],
        gaps=[],
        samples_file=lambda result: reader.artifact(result.run_id, SAMPLES),
    )
