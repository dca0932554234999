"""A tune's own folder, with a folder for each race and the ``tune.json`` that ``resume`` reads."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from duelbench.config.planning import Planned
from duelbench.core.decision import TUNE, Wishes
from duelbench.core.json_fields import JsonFields
from duelbench.errors import BadInput, StoreError
from duelbench.store.folder import claims, files
from duelbench.store.folder.creating import document_of
from duelbench.store.folder.sweep_folder import PLAN, Sweep, new_id, sweep_of
from duelbench.sweep.runner import Destination
from duelbench.tuning.findings import Findings

#: The entry of ``tune.json`` that holds the ``State``. The others are those of a ``sweep.json``.
_STATE = "tune"


@dataclass(frozen=True, kw_only=True)
class State(JsonFields):
    """What a tune was asked beside its plan, and how far it has got."""

    #: The names of the keys that the command gave.
    typed: tuple[str, ...]
    wishes: Wishes
    #: The absolute path of ``--output``, if it was given.
    output: str | None = None
    identity: Mapping[str, str]
    findings: Findings = field(default_factory=Findings)
    #: The folders of its finished races, by their names.
    races: tuple[str, ...] = ()
    #: Of those, the one whose figures stand.
    confirming_race: str | None = None
    #: The absolute path of the folder that it has handed over, and the sentences that tell of it.
    written_to: str | None = None
    notes_on_output: tuple[str, ...] = ()
    #: It has a decision that leaves nothing open.
    is_settled: bool = False


class TuneFile:
    """``tune.json``, which is written whole after every change."""

    def __init__(self, home: Path, document: dict[str, Any]) -> None:
        self.home = home
        self._document = document
        self.state = State.from_json(document[_STATE])
        #: The command's plan and its store, as a sweep that has no results.
        self.as_sweep: Sweep = sweep_of(document, home)

    @classmethod
    def create(
        cls, home: Path, planned: Planned, destination: Destination, state: State
    ) -> "TuneFile":
        _check_is_free(home)
        now = datetime.now().astimezone()
        plan = replace(planned.plan, tracking=destination.tracking)
        sweep = Sweep(home, new_id(now), plan, replace(destination.origin, folder=str(home)))
        file = cls(home, {**document_of(sweep, now), _STATE: state.to_json()})
        file.save()
        return file

    @classmethod
    def open(cls, home: Path) -> "TuneFile":
        path = home / TUNE
        try:
            return cls(home, json.loads(path.read_bytes()))
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
        except OSError as error:
            raise StoreError.of("read", path, error) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise BadInput(f"{path} is damaged ({error}). Restore it, or tune again.") from None

    def save(self, **changes: Any) -> None:
        """Write the state, with these changes to its fields."""
        self.state = replace(self.state, **changes)
        document = self._document | {_STATE: self.state.to_json()}
        files.write_file(self.home / TUNE, json.dumps(document))


@contextlib.contextmanager
def new_home(planned: Planned) -> Iterator[Path]:
    """Create a new tune's folder. A dated one that stays empty is removed again."""
    is_fixed = planned.hydra.is_fixed_dir
    wished = Path(os.path.abspath(os.path.expanduser(planned.hydra.sweep_dir)))
    home = _create_home(wished, is_fixed)
    _check_is_free(home)
    try:
        yield home
    finally:
        if not is_fixed:
            with contextlib.suppress(OSError):
                home.rmdir()


def _create_home(wished: Path, is_fixed: bool) -> Path:
    """Create the folder, and return it. A dated name that is taken gets a number."""
    for number in itertools.count(1):
        home = wished if number == 1 else wished.with_name(f"{wished.name}-{number}")
        try:
            home.mkdir(parents=True, exist_ok=is_fixed)
            break
        except OSError as error:
            if is_fixed or not isinstance(error, FileExistsError):
                raise StoreError.of("create", home, error) from None
    return home


def _check_is_free(home: Path) -> None:
    """Refuse a folder that holds an earlier tune, or a file under a name that a tune writes."""
    if earlier_plan := next(home.glob(f"[1-9]*-*/{PLAN}"), None):
        name = earlier_plan.parent.name
        raise BadInput(f"hydra.sweep.dir={home} holds the sweep {name}. Name another.")
    for name in (TUNE, claims.CLAIM):
        if os.path.lexists(home / name):
            raise BadInput(f"hydra.sweep.dir={home} already holds {name}. Name another.")
