"""The sets of processes that an unfinished race has behind it, in ``results/unfinished/RACE/N``.

They are kept in a finished race's format, and deleted once the race is saved.
"""

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from duelbench.core.cells import Race
from duelbench.core.keys import Settings
from duelbench.core.results import Measurement, Progress, Readings, Result
from duelbench.errors import StoreError
from duelbench.store.folder import cellfiles, files

FOLDER = "unfinished"


def _home_of(race_folder: Path) -> Path:
    return race_folder.with_name(FOLDER) / race_folder.name


def save(
    race_folder: Path, so_far: Progress, results: Sequence[Result], settings: Settings
) -> None:
    home = _home_of(race_folder)
    shutil.rmtree(home / str(so_far.sets), ignore_errors=True)  # a damaged one
    contents = cellfiles.files_of_race(so_far.measurements, results, settings)
    files.write_folder(home / str(so_far.sets), contents)
    shutil.rmtree(home / str(so_far.sets - 1), ignore_errors=True)


def clear(race_folder: Path) -> None:
    shutil.rmtree(home := _home_of(race_folder), ignore_errors=True)
    with contextlib.suppress(OSError):
        home.parent.rmdir()


def read(race_folder: Path, race: Race) -> tuple[Progress, list[Result]] | None:
    """None if there is nothing to go on from. Raises ``Damaged`` if it cannot be trusted."""
    home = _home_of(race_folder)
    try:
        sets = max((int(name) for name in os.listdir(home) if name.isdigit()), default=0)
        if not sets:
            return None
        saved = [cellfiles.read(home / str(sets) / cell.label, verify=True) for cell in race]
        measurements = tuple(
            Measurement(
                cell=cell,
                **{field.name: getattr(one.result, field.name) for field in fields(Readings)},
                samples=tuple(cellfiles.samples_in((one.folder / cellfiles.SAMPLES).read_bytes())),
                warnings=one.result.warnings,
                log=(one.folder / cellfiles.LOG).read_text("utf-8"),
                started_ms=one.started_ms,
            )
            for cell, one in zip(race, saved, strict=True)
        )
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StoreError.of("read", error.filename, error) from None
    return Progress(sets, measurements), [one.result for one in saved]
