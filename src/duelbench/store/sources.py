"""Results from wherever the user points: a folder, a sweep's id, or a filter."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from duelbench.core.cells import grouped
from duelbench.core.decision import Decision
from duelbench.core.keys import Tracking
from duelbench.core.results import Result, Sample
from duelbench.errors import BadInput, StoreError, nearest
from duelbench.store.address import resolve_uri
from duelbench.store.folder.cellfiles import SAMPLES, samples_in
from duelbench.store.folder.finding import folder_with_id, latest_here, sweep_named
from duelbench.store.folder.sweep_folder import Sweep, open_sweep

_SWEEP_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
RUN_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Source:
    results: list[Result]
    gaps: list[str]  # sentences on what is missing or damaged
    samples_file: Callable[[Result], bytes]
    sweep: Sweep | None = None
    decision: Decision | None = None  # if a ``tune`` ended with this sweep

    def against(self, baseline: str) -> "Source":
        """With speed-ups over another baseline, from the stored samples."""
        from duelbench.stats.analysis import compared

        labels = {result.label.lower(): result.label for result in self.results}
        if not (label := labels.get(baseline.lower())):
            advice = nearest(baseline, labels.values())
            raise BadInput(f"--baseline {baseline} is the label of no cell here. {advice}")
        results = []
        for race in grouped(self.results, lambda result: result.race).values():
            results += compared(race, {r.cell_id: self._samples_of(r) for r in race}, label)
        return replace(self, results=results)

    def _samples_of(self, result: Result) -> list[Sample]:
        try:
            samples = samples_in(self.samples_file(result)) if result.timing else []
            if result.timing and len(samples) != result.timing.samples:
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
    if sweep is not None and where is not None:
        raise BadInput(f"give either the sweep {sweep} or a filter, not both.")
    name = "" if where is not None else str(latest_here() if sweep is None else sweep_named(sweep))
    folder = Path(name) if where is None else None
    if not os.path.exists(name) and (_SWEEP_ID.fullmatch(name) or RUN_ID.fullmatch(name)):
        folder = folder_with_id(name)
    source = _from_folder(folder, bool(baseline)) if folder else _from_mlflow(tracking, where, name)
    return source if baseline is None else source.against(baseline)


def read_sweep(sweep_id: str, tracking: Tracking) -> Source:
    """From MLflow alone, so that the id is never taken for a path."""
    return _from_mlflow(tracking, None, sweep_id)


def _from_folder(folder: Path, verify: bool) -> Source:
    sweep = open_sweep(folder)
    contents = sweep.read(verify=verify)
    files = {saved.result.cell_id: saved.folder / SAMPLES for saved in contents.saved}
    results = [saved.result for saved in contents.saved]
    gaps = sweep.gaps(contents)
    return Source(results, gaps, lambda r: files[r.cell_id].read_bytes(), sweep, sweep.decision())


def _from_mlflow(tracking: Tracking, where: str | None, name: str) -> Source:
    from duelbench.store.mlflow import runs

    reader = runs.Reader(resolve_uri(tracking.uri), tracking.experiment)
    if where is None:
        where = runs.of_sweep(reader.sweep_of(name) if RUN_ID.fullmatch(name) else name)
    results = [runs.result_of(run) for run in reader.cells_matching(where)]
    gaps = gaps_in(results) if name else []
    decision = reader.decision_of(results[0].sweep) if name else None
    return Source(results, gaps, lambda r: reader.artifact(r.run_id, SAMPLES), None, decision)


def gaps_in(results: Sequence[Result]) -> list[str]:
    """Of one sweep in MLflow."""
    planned = results[0].sweep_cells
    gap = f"MLflow has {len(results)} of {planned} cells. `duelbench resume` adds the rest."
    return [gap] if len(results) < planned else []
