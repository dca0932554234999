"""A sweep's folder: its plan, and one folder of results per race."""

import contextlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from duelbench.config.launcher import Launcher
from duelbench.core.cells import Plan, Race, races_of
from duelbench.core.decision import DECISION, Decision
from duelbench.core.formats import check_format
from duelbench.core.names import slug
from duelbench.core.originals import beside_original
from duelbench.core.results import Measurement, Progress, Result
from duelbench.errors import BadInput, Damaged, StoreError
from duelbench.store import address, moving
from duelbench.store.folder import (
    cellfiles,
    claims,
    files,
    launcher_file,
    ownership,
    plan_document,
    progress,
)
from duelbench.store.folder.cellfiles import Saved, decision_in

PLAN = "sweep.json"
RESULTS = "results"
_SCRATCH = "scratch"
_JOBS = "jobs"
_DAMAGED = "damaged"
#: All that a sweep may write into its folder.
OWN_NAMES = (
    RESULTS, PLAN, launcher_file.LAUNCHER, "results.csv", "report.html", "charts", _SCRATCH, _JOBS,
    _DAMAGED, claims.CLAIM, ownership.LEDGER,
)  # fmt: skip

#: A race's folder is named by so many letters from the end of its model's name.
_MODEL_LETTERS = 40


@dataclass(frozen=True)
class Origin:
    """Where and how a sweep was started."""

    command: str
    folder: str = ""  # where the sweep was created
    store_is_default: bool = False
    summary_run_id: str | None = None  # the run that ``mlflow run`` made for it


@dataclass
class Contents:
    """What a sweep's folder holds of its plan."""

    saved: list[Saved] = field(default_factory=list)
    unfinished: list[Race] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)  # a sentence for each damaged file
    damaged: list[Race] = field(default_factory=list)  # these are also unfinished
    #: By their ids, the unfinished races that have some sets of processes behind them.
    begun: dict[str, Progress] = field(default_factory=dict)
    begun_results: list[Result] = field(default_factory=list)

    @property
    def measured(self) -> list[Result]:
        """The results of the saved cells, and those so far of the races that have begun."""
        return [*(cell.result for cell in self.saved), *self.begun_results]


@dataclass(frozen=True)
class Sweep:
    """A sweep whose plan has been written to its folder."""

    folder: Path
    id: str
    plan: Plan
    origin: Origin
    moves: Sequence[moving.Move] = ()  # of the project that it was started in
    #: By their ids, the runs that it repeats.
    originals: Mapping[str, Result] = field(default_factory=dict)

    @property
    def results(self) -> Path:
        return self.folder / RESULTS

    @property
    def jobs(self) -> Path:
        return self.folder / _JOBS

    @property
    def claim_file(self) -> Path:
        return self.folder / claims.CLAIM

    @property
    def scratch(self) -> Path:
        """The folder of its temporary files.

        It is the only one that is ever deleted whole, so it has a name that nobody else uses.
        """
        return self.folder / _SCRATCH / re.sub(r"\W", "-", f"sweep-{self.id}")

    def folder_of(self, race: Race) -> Path:
        """Return the race's folder, which holds a folder for each cell under the cell's label."""
        workload = race[0].workload
        model = slug(workload.model)[-_MODEL_LETTERS:].strip("-.") or "model"
        return self.results / f"{model}-{workload.task}-{workload.shape}-{race[0].race_id[:8]}"

    def launcher(self) -> Launcher:
        """Return the launcher that was last used."""
        return launcher_file.read(self.folder)

    def save_launcher(self, launcher: Launcher) -> None:
        launcher_file.write(self.folder, launcher)

    def save(self, measurements: Sequence[Measurement], results: Sequence[Result]) -> list[Saved]:
        """Write the cells of one race, and return them as they are read back.

        They are written together, since a speed-up means nothing without its baseline.
        """
        race = tuple(measurement.cell for measurement in measurements)
        results = [self._completed(result) for result in results]
        contents = cellfiles.files_of_race(measurements, results, self.plan.settings)
        files.write_folder(self.folder_of(race), contents)
        return self.saved(race)

    def _completed(self, result: Result) -> Result:
        """Add what only the sweep knows: its id, size and command, the original and the tags."""
        result = replace(
            result, sweep=self.id, sweep_cells=len(self.plan.cells), command=self.origin.command
        )
        return beside_original(result, self.originals).with_tags(self.plan.settings.tags)

    def saved(self, race: Race) -> list[Saved]:
        """Read the cells of a race that has been saved."""
        folder = self.folder_of(race)
        return [cellfiles.read(folder / cell.label).of_sweep(self.id) for cell in race]

    def save_reports(self, texts: Mapping[str, str]) -> None:
        """Write the reports by their paths, and delete the charts of earlier ones."""
        ownership.write_reports(self.folder, texts, outdated=self.folder.glob("charts/*.svg"))

    def read(self, *, verify: bool = False) -> Contents:
        """Read every race, and note which ones are unfinished or damaged.

        ``verify`` also checks the files beside each result against their digests.
        """
        contents = Contents()
        decision = self.decision()
        present = self._names_in_results()
        for race in races_of(self.plan.cells):
            is_saved = self.folder_of(race).name in present
            damage = []
            if is_saved:
                damage = self._add_saved(contents, race, decision, verify)
            elif progress.FOLDER in present:
                damage = self._add_begun(contents, race)
            if damage:
                contents.damage += damage
                contents.damaged.append(race)
            if damage or not is_saved:
                contents.unfinished.append(race)
        return contents

    def _names_in_results(self) -> set[str]:
        try:
            return set(os.listdir(self.results))
        except FileNotFoundError:
            return set()
        except OSError as error:
            raise StoreError.of("read", self.results, error) from None

    def _add_saved(
        self, contents: Contents, race: Race, decision: Decision | None, verify: bool
    ) -> list[str]:
        """Add the whole cells of a saved race. Return a sentence for each damaged one."""
        folder = self.folder_of(race)
        damage = []
        for cell in race:
            try:
                saved = cellfiles.read(folder / cell.label, verify=verify).of_sweep(self.id)
            except Damaged as error:
                damage.append(str(error))
            else:
                contents.saved.append(_judged(saved, decision) if decision else saved)
        return damage

    def _add_begun(self, contents: Contents, race: Race) -> list[str]:
        """Add what an unfinished race has behind it. Return a sentence if that is damaged."""
        try:
            begun = progress.read(self.folder_of(race), race)
        except Damaged as error:
            return [str(error)]
        if begun:
            so_far, results = begun
            contents.begun[race[0].race_id] = so_far
            contents.begun_results += results
        return []

    def decision(self) -> Decision | None:
        """Return the decision, which only the sweeps of a ``tune`` have.

        A user's own file of that name does not count.
        """
        if not ownership.is_written(self.folder, DECISION):
            return None
        path = self.folder / DECISION
        return decision_in(path.read_bytes(), path)

    def gaps(self, contents: Contents) -> list[str]:
        """Return sentences on what the folder lacks."""
        planned = len(self.plan.cells)
        missing = planned - len(contents.saved)
        if not missing:
            return []
        lack = f"{missing} of {planned} cells have no result. `duelbench resume` measures them."
        return [*contents.damage, lack]

    def store(self) -> str | None:
        """Return the store that the sweep began with, or None if today's default takes its place.

        An SQLite store that moved along with the project is followed. A sweep that has left such a
        store behind keeps it only if the user had named it, and it still lies outside the project.
        """
        uri = self.plan.tracking.uri or ""
        path = address.sqlite_path(uri)
        has_moved = self.origin.folder != str(self.folder)
        if not path or not has_moved:
            return uri
        new_path = Path(moving.followed(str(path), self.moves))
        if new_path != path:
            return address.with_sqlite_path(uri, new_path)
        was_in_project = any(path.is_relative_to(old_project) for old_project, _ in self.moves)
        if self.origin.store_is_default or was_in_project or not os.path.exists(path):
            return None
        return uri

    def with_new_id(self) -> "Sweep":
        """Give the sweep another id, in its folder too. A copy that went its own way needs one."""
        sweep_id = new_id(datetime.now())
        document = json.loads((self.folder / PLAN).read_bytes()) | {"id": sweep_id}
        files.write_file(self.folder / PLAN, json.dumps(document))
        return replace(self, id=sweep_id)

    def set_aside(self, race: Race) -> None:
        """Keep what is left of a damaged race, out of the way of its new results."""
        folder = self.folder_of(race)
        progress.clear(folder)
        if not folder.exists():
            return
        target = self.folder / _DAMAGED / f"{folder.name}-{secrets.token_hex(2)}"
        try:
            target.parent.mkdir(exist_ok=True)
            folder.rename(target)
        except OSError as error:
            raise StoreError.of("move", folder, error) from None

    def clear_scratch(self) -> None:
        """Delete the temporary files.

        Do not call this after an error or a refusal: jobs may outlive those, and need their inputs.
        """
        shutil.rmtree(self.scratch, ignore_errors=True)

    def is_claimed(self) -> bool:
        """Return whether a driver is measuring it."""
        return claims.is_claimed(self.folder)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other drivers from measuring it."""
        with claims.claiming(self.folder):
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # unless it is empty, it stays
                    self.scratch.parent.rmdir()


def _judged(saved: Saved, decision: Decision) -> Saved:
    """Add the tags that say what a tune made of the cell, which its own files cannot know."""
    record = replace(saved.record, tags={**saved.record.tags, **decision.tags_for(saved.result)})
    return replace(saved, record=record, result=decision.judged(saved.result))


def new_id(now: datetime) -> str:
    """Return an id for a sweep: the time, and random digits for sweeps of the same second."""
    return f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def open_sweep(folder: str | Path) -> Sweep:
    """Read the plan in a sweep's folder."""
    path = Path(os.path.abspath(os.path.expanduser(folder))) / PLAN
    try:
        return sweep_of(json.loads(path.read_bytes()), path.parent)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except (FileNotFoundError, NotADirectoryError):
        raise BadInput(
            f"{folder} is no sweep: it has no {PLAN}. Give a folder under multirun/."
        ) from None
    except OSError as error:
        raise StoreError.of("read", path, error) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(
            f"{path} is damaged ({error}). Restore it, or run the sweep again."
        ) from None


def sweep_of(document: Any, folder: Path) -> Sweep:
    """Return the sweep whose ``sweep.json`` holds this, and which now lies in that folder."""
    check_format(document)
    origin = Origin(**document["origin"])
    moves = moving.move_of(_project_in(document, origin), origin.folder, folder)
    return Sweep(
        folder=folder,
        id=str(document["id"]),
        plan=plan_document.plan_in(document, moves),
        origin=origin,
        moves=moves,
        originals=plan_document.originals_in(document),
    )


def _project_in(document: Mapping[str, Any], origin: Origin) -> str | None:
    """Return the folder in which the sweep's command was typed, if that is known."""
    project: str | None = document.get("project")
    if project or not origin.store_is_default:
        return project
    # The first releases did not note the project, but a default store lies in it.
    store = address.sqlite_path(plan_document.tracking_in(document).uri or "")
    return str(store.parent) if store else None
