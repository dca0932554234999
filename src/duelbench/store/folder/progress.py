"""The sets of processes that an unfinished race has behind it, in ``results/unfinished/RACE/N``.

They are kept in a finished race's format, and deleted once the race is saved.
"""

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from duelbench.core.cells import Cell, Race
from duelbench.core.keys import Settings
from duelbench.core.results import Measurement, Progress, Readings, Result
from duelbench.errors import StoreError
from duelbench.store.folder import cellfiles, files

FOLDER = "unfinished"


def _home_of(race_folder: Path) -> Path:
    """Return where the progress is kept of the race that will be saved in ``race_folder``."""
    return race_folder.with_name(FOLDER) / race_folder.name


def save(
    race_folder: Path, so_far: Progress, results: Sequence[Result], settings: Settings
) -> None:
    """Write the race as it stands, and only then delete what was written one set earlier."""
    home = _home_of(race_folder)
    latest = home / str(so_far.sets)
    shutil.rmtree(latest, ignore_errors=True)  # one that is there already was found damaged
    files.write_folder(latest, cellfiles.files_of_race(so_far.measurements, results, settings))
    shutil.rmtree(home / str(so_far.sets - 1), ignore_errors=True)


def clear(race_folder: Path) -> None:
    """Delete the race's progress, and ``unfinished`` too if no other race has any."""
    home = _home_of(race_folder)
    shutil.rmtree(home, ignore_errors=True)
    with contextlib.suppress(OSError):
        home.parent.rmdir()


def read(race_folder: Path, race: Race) -> tuple[Progress, list[Result]] | None:
    """Return the race's progress with its results so far, or None if there is none.

    Raises ``Damaged`` if it cannot be trusted.
    """
    home = _home_of(race_folder)
    try:
        sets = max((int(name) for name in os.listdir(home) if name.isdigit()), default=0)
        if not sets:
            return None
        saved_cells = [cellfiles.read(home / str(sets) / cell.label, verify=True) for cell in race]
        measurements = tuple(
            _measurement_of(cell, saved) for cell, saved in zip(race, saved_cells, strict=True)
        )
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StoreError.of("read", error.filename, error) from None
    return Progress(sets, measurements), [saved.result for saved in saved_cells]


def _measurement_of(cell: Cell, saved: cellfiles.Saved) -> Measurement:
    readings = {field.name: getattr(saved.result, field.name) for field in fields(Readings)}
    return Measurement(
        cell=cell,
        samples=tuple(cellfiles.samples_in((saved.folder / cellfiles.SAMPLES).read_bytes())),
        warnings=saved.result.warnings,
        log=(saved.folder / cellfiles.LOG).read_text("utf-8"),
        files=saved.read_worker_files(),
        started_ms=saved.started_ms,
        **readings,
    )
