"""A sweep's folder: its plan, and one folder of results per race."""

import contextlib
import fcntl
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from duelbench.config import schema, stored
from duelbench.config.launcher import Launcher
from duelbench.core.cells import Plan, Race, races_of
from duelbench.core.decision import DECISION, Decision
from duelbench.core.formats import FORMAT, check_format
from duelbench.core.keys import Tracking
from duelbench.core.names import slug
from duelbench.core.originals import beside_original
from duelbench.core.records import Record, record_of, result_of
from duelbench.core.results import Measurement, Progress, Result
from duelbench.errors import BadInput, Damaged, StoreError
from duelbench.store import address, moving
from duelbench.store.folder import cellfiles, files, ownership, progress
from duelbench.store.folder.cellfiles import Saved, decision_in

PLAN, LAUNCHER = "sweep.json", "launcher.json"
#: All that a sweep may write into its folder, beside ``results``.
_NAMES = (
    *(PLAN, LAUNCHER, "results.csv", "report.html", "charts", "scratch", "jobs", "damaged"),
    *(".lock", ownership.LEDGER),
)


@dataclass(frozen=True)
class Origin:
    """Where and how a sweep was started."""

    command: str
    folder: str = ""
    store_is_default: bool = False
    summary_run_id: str | None = None  # under `mlflow run`


@dataclass
class Contents:
    saved: list[Saved] = field(default_factory=list)
    unfinished: list[Race] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    damaged: list[Race] = field(default_factory=list)  # these are also unfinished
    #: By their ids, the unfinished races that have some sets of processes behind them.
    begun: dict[str, Progress] = field(default_factory=dict)
    begun_results: list[Result] = field(default_factory=list)

    @property
    def measured(self) -> list[Result]:
        return [*(cell.result for cell in self.saved), *self.begun_results]

    @contextlib.contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            self.damage.append(str(error))


@dataclass(frozen=True)
class Sweep:
    folder: Path
    id: str
    plan: Plan
    origin: Origin
    moves: Sequence[moving.Move] = ()  # of the project that it was started in
    #: By their ids, the runs that it repeats.
    originals: Mapping[str, Result] = field(default_factory=dict)

    @property
    def scratch(self) -> Path:
        """The only folder that is ever deleted whole, hence under a name that nobody else uses."""
        return self.folder / "scratch" / re.sub(r"\W", "-", f"sweep-{self.id}")

    @property
    def results(self) -> Path:
        return self.folder / "results"

    @property
    def jobs(self) -> Path:
        return self.folder / "jobs"

    @property
    def claim_file(self) -> Path:
        return self.folder / ".lock"

    def launcher(self) -> Launcher:
        """The one that was last used."""
        path = self.folder / LAUNCHER
        try:
            check_format(document := json.loads(path.read_bytes()))
            return Launcher(document["name"], dict(document["options"]))
        except FileNotFoundError:
            return Launcher()
        except OSError as error:
            raise StoreError.of("read", path, error) from None
        except (BadInput, ValueError, LookupError, TypeError) as error:
            raise BadInput(
                f"{path} cannot be used ({error}). Delete it, and name a hydra/launcher."
            ) from None

    def save_launcher(self, launcher: Launcher) -> None:
        document = {"format": FORMAT, "name": launcher.name, "options": launcher.options}
        files.write_file(self.folder / LAUNCHER, json.dumps(document, indent=1))

    def folder_of(self, race: Race) -> Path:
        """It holds a folder for each cell, under the cell's label."""
        workload = race[0].workload
        model = slug(workload.model)[-40:].strip("-.") or "model"
        return self.results / f"{model}-{workload.task}-{workload.shape}-{race[0].race_id[:8]}"

    def save(self, measurements: Sequence[Measurement], results: Sequence[Result]) -> list[Saved]:
        """The cells of one race, together: a speed-up means nothing without its baseline."""
        size, command = len(self.plan.cells), self.origin.command
        settings, race = self.plan.settings, tuple(measured.cell for measured in measurements)
        results = [
            beside_original(
                replace(result, sweep=self.id, sweep_cells=size, command=command), self.originals
            ).with_tags(settings.tags)
            for result in results
        ]
        contents = cellfiles.files_of_race(measurements, results, settings)
        files.write_folder(self.folder_of(race), contents)
        return self.saved(race)

    def saved(self, race: Race) -> list[Saved]:
        folder = self.folder_of(race)
        return [cellfiles.read(folder / cell.label).of_sweep(self.id) for cell in race]

    def save_reports(self, texts: Mapping[str, str]) -> None:
        ownership.write_reports(self.folder, texts, outdated=self.folder.glob("charts/*.svg"))

    def read(self, *, verify: bool = False) -> Contents:
        contents, decision = Contents(), self.decision()
        try:
            present = set(os.listdir(self.results))
        except FileNotFoundError:
            present = set()
        except OSError as error:
            raise StoreError.of("read", self.results, error) from None
        for race in races_of(self.plan.cells):
            damage_before = len(contents.damage)
            exists = (folder := self.folder_of(race)).name in present
            for cell in race if exists else ():
                with contents.noting_damage():
                    saved = cellfiles.read(folder / cell.label, verify=verify)
                    contents.saved.append(_judged(saved.of_sweep(self.id), decision))
            if not exists and progress.FOLDER in present:
                with contents.noting_damage():
                    if found := progress.read(folder, race):
                        contents.begun[race[0].race_id] = found[0]
                        contents.begun_results += found[1]
            if is_damaged := len(contents.damage) > damage_before:
                contents.damaged.append(race)
            if is_damaged or not exists:
                contents.unfinished.append(race)
        return contents

    def decision(self) -> Decision | None:
        """Only the sweeps of a ``tune`` have one. A user's file of that name is none."""
        path = self.folder / DECISION
        if not ownership.is_written(self.folder, DECISION):
            return None
        return decision_in(path.read_bytes(), path)

    def gaps(self, contents: Contents) -> list[str]:
        """Sentences on what the folder lacks."""
        missing, planned = len(self.plan.cells) - len(contents.saved), len(self.plan.cells)
        lack = f"{missing} of {planned} cells have no result. `duelbench resume` measures them."
        return [*contents.damage, lack] if missing else []

    def store(self) -> str | None:
        """The store that the sweep began with; None where today's default takes its place."""
        uri = self.plan.tracking.uri or ""
        if not (path := address.sqlite_path(uri)) or self.origin.folder == str(self.folder):
            return uri
        if (came_along := moving.followed(str(path), self.moves)) != str(path):
            return address.uri_of(Path(came_along)) + "".join(uri.partition("?")[1:])
        was_inside = any(path.is_relative_to(old) for old, _ in self.moves)
        return (
            None if self.origin.store_is_default or was_inside or not os.path.exists(path) else uri
        )

    def with_new_id(self) -> "Sweep":
        """For a copy that has gone its own way."""
        document = json.loads((self.folder / PLAN).read_bytes()) | {"id": _new_id(datetime.now())}
        files.write_file(self.folder / PLAN, json.dumps(document))
        return replace(self, id=document["id"])

    def set_aside(self, race: Race) -> None:
        """Keep what is left of a damaged race, out of the way of its new results."""
        folder = self.folder_of(race)
        progress.clear(folder)
        if folder.exists():
            target = self.folder / "damaged" / f"{folder.name}-{secrets.token_hex(2)}"
            try:
                target.parent.mkdir(exist_ok=True)
                folder.rename(target)
            except OSError as error:
                raise StoreError.of("move", folder, error) from None

    def is_claimed(self) -> bool:
        """Asks without writing, since a folder that one only looks at may be read-only."""
        with (
            contextlib.suppress(FileNotFoundError, PermissionError),
            self.claim_file.open() as lock,
        ):
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def clear_scratch(self) -> None:
        """Not after an error or a refusal: jobs may outlive those, and have their inputs there."""
        shutil.rmtree(self.scratch, ignore_errors=True)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """One driver at a time, or both would measure and upload the missing cells."""
        lock = FileLock(self.claim_file)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise BadInput(f"{self.folder} is still being measured. Wait, or stop that.") from None
        except OSError as error:
            raise StoreError.of("write", lock.lock_file, error) from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                self.scratch.parent.rmdir()
            lock.release()


def _judged(saved: Saved, decision: Decision | None) -> Saved:
    """Add the tags that say what a tune made of the cell, which its own files cannot know."""
    if not decision:
        return saved
    record = replace(saved.record, tags={**saved.record.tags, **decision.tags_for(saved.result)})
    return replace(saved, record=record, result=decision.judged(saved.result))


def create_sweep(
    wished: str,
    plan: Plan,
    origin: Origin,
    launcher: Launcher | None = None,
    is_fixed: bool = True,
    extras: Mapping[str, str] | None = None,
    originals: Mapping[str, Result] | None = None,
) -> Sweep:
    """A folder that is not fixed, such as a dated one, gets a number if a sweep has it.

    ``extras`` are more files to keep, all in one subfolder, by their relative paths.
    """
    inner = {name.partition("/")[0] for name in extras or ()}
    for name in inner & {"results", *_NAMES}:
        raise BadInput(f"hydra.output_subdir={name} is one of the sweep's own names. Use another.")
    folder = _new_folder(Path(os.path.abspath(os.path.expanduser(wished))), is_fixed, inner)
    files.write_file(folder / ownership.LEDGER, "")
    ownership.write_reports(folder, extras or {})
    now = datetime.now().astimezone()
    sweep_id = _new_id(now)
    origin = replace(origin, folder=str(folder))
    cells = [stored.dump_cell(cell, plan.settings) for cell in plan.cells]
    document = {
        "format": FORMAT,
        "id": sweep_id,
        "created": now.isoformat(),
        "origin": vars(origin),
        "project": os.getcwd(),
        "tracking": vars(plan.tracking),
        "lock_dir": plan.settings.lock_dir,
        "fail_fast": plan.settings.fail_fast,
        "cache_dir": (cache := plan.settings.cache_dir)
        and os.path.abspath(os.path.expanduser(cache)),
        "cache_limit": plan.settings.cache_limit,
        "cells": cells,
    }
    if originals:
        document["originals"] = {run: vars(record_of(old)) for run, old in originals.items()}
    sweep = Sweep(folder, sweep_id, plan, origin, originals=originals or {})
    if launcher and launcher != Launcher():
        sweep.save_launcher(launcher)  # first, or a resume could measure on the login node
    files.write_file(folder / PLAN, json.dumps(document))
    return sweep


def _new_id(now: datetime) -> str:
    return f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def _check_is_free(folder: Path, extras: Iterable[str]) -> None:
    # Moving aside to "new-2" would leave a script to read the old results as this sweep's.
    if (folder / PLAN).exists() and (folder / "results").exists():
        raise BadInput(f"hydra.sweep.dir={folder} holds a sweep. Resume it, or name another.")
    taken = filter(os.path.lexists, (folder / name for name in ("results", *_NAMES, *extras)))
    ownership.refuse_foreign(taken, "Set hydra.sweep.dir to a new folder, or move them.")


def _new_folder(wished: Path, is_fixed: bool, extras: Iterable[str]) -> Path:
    """Whoever creates ``results`` owns the folder: two sweeps may start in one second."""
    for number in itertools.count(1):
        folder = wished if number == 1 else wished.with_name(f"{wished.name}-{number}")
        try:
            _check_is_free(folder, extras)
            (folder / "results").mkdir(parents=True)
            break
        except (BadInput, OSError) as error:
            if not is_fixed and os.path.lexists(folder / "results"):
                continue
            if isinstance(error, OSError):
                raise StoreError.of("create", folder, error) from None
            raise
    return folder


def open_sweep(folder: str | Path) -> Sweep:
    path = Path(os.path.abspath(os.path.expanduser(folder))) / PLAN
    try:
        document = json.loads(path.read_bytes())
        check_format(document)
        origin, tracking = Origin(**document["origin"]), Tracking(**document["tracking"])
        # The first releases did not note the project, but a default store lies in it.
        store = address.sqlite_path(tracking.uri or "") if origin.store_is_default else None
        project = document.get("project") or (str(store.parent) if store else None)
        moves = moving.move_of(project, origin.folder, path.parent)
        names = ("lock_dir", "fail_fast", *document.keys() & {"cache_dir", "cache_limit"})
        own = {key: schema.parse(key, moving.followed(document[key], moves)) for key in names}
        plan = Plan(
            tuple(stored.load_cell(moving.followed_config(c, moves)) for c in document["cells"]),
            schema.settings_of(stored.load_flat(document["cells"][0]) | own),
            tracking,
        )
        records = document.get("originals", {}).items()
        originals = {run_id: result_of(Record(**record)) for run_id, record in records}
        return Sweep(path.parent, str(document["id"]), plan, origin, moves, originals)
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
