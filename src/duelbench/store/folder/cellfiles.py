"""The files of one cell, which are also its MLflow artifacts: our four, and any of its workers'."""

import csv
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from duelbench.config import stored
from duelbench.core.decision import Decision
from duelbench.core.formats import FORMAT, check_format
from duelbench.core.keys import Settings
from duelbench.core.records import Record, record_of, result_of
from duelbench.core.results import CELL_FILES, Measurement, Result, Sample, time_of
from duelbench.errors import BadInput, Damaged, StoreError

RESULT, CONFIG, SAMPLES, LOG = CELL_FILES

#: What reading raises where a file is not there, and where it does not hold what it should.
_GONE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class Saved:
    """A cell as its folder holds it."""

    folder: Path
    name: str  # of its run
    record: Record  # as it is on disk, and goes to MLflow
    result: Result
    started_ms: int
    ended_ms: int
    result_id: str  # differs between two measurements of one cell
    #: The digest of every file but ``result.json`` itself, by its name.
    digests: Mapping[str, str] = field(default_factory=dict)

    def of_sweep(self, sweep_id: str) -> "Saved":
        """Return it as a cell of that sweep.

        A copy that became a sweep of its own has cells that name the one it was copied from.
        """
        if self.result.sweep == sweep_id:
            return self
        record = replace(self.record, tags={**self.record.tags, "sweep": sweep_id})
        return replace(self, record=record, result=replace(self.result, sweep=sweep_id))

    def read_worker_files(self) -> dict[str, bytes]:
        """Return the files that the cell's workers gave, by their names."""
        names = (name for name in self.digests if name not in CELL_FILES)
        return {name: (self.folder / name).read_bytes() for name in names}


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]


def files_of(measured: Measurement, result: Result, settings: Settings) -> dict[str, bytes]:
    """Return the contents of a cell's folder. ``result.json`` has the digests of the others."""
    config = stored.dump_cell(measured.cell, settings)
    texts = {
        CONFIG: yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
        SAMPLES: _csv_of(measured.samples),
        LOG: measured.log,
    }
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    assert measured.files.keys().isdisjoint(CELL_FILES)  # measuring has refused those names
    files |= measured.files
    document = {
        "format": FORMAT,
        "name": measured.cell.name(measured.status),
        "started_ms": measured.started_ms,
        "ended_ms": measured.ended_ms,
        **vars(record_of(result)),
        "files": {name: digest_of(data) for name, data in files.items()},
    }
    return files | {RESULT: json.dumps(document, indent=1, allow_nan=False).encode()}


def files_of_race(
    measurements: Sequence[Measurement], results: Sequence[Result], settings: Settings
) -> dict[str, bytes]:
    """Return the contents of a race's folder, which has a folder under each cell's label."""
    return {
        f"{measured.cell.label}/{name}": data
        for measured, result in zip(measurements, results, strict=True)
        for name, data in files_of(measured, result, settings).items()
    }


def _csv_of(samples: Sequence[Sample]) -> str:
    """Return the text of ``samples.csv``. A value that a sample lacks is an empty field."""
    columns = [column for column in Sample._fields if _is_needed(column, samples)]
    lines = [",".join(columns)]
    for sample in samples:
        values = (getattr(sample, column) for column in columns)
        lines.append(",".join("" if value is None else str(value) for value in values))
    return "\n".join(lines) + "\n"


def _is_needed(column: str, samples: Sequence[Sample]) -> bool:
    """Return False for a column that would hold only its default."""
    if column not in Sample._field_defaults:
        return True
    return any(getattr(sample, column) != Sample._field_defaults[column] for sample in samples)


def samples_in(data: bytes) -> list[Sample]:
    """Parse a ``samples.csv`` of any format. Raises ValueError or TypeError if it is damaged."""
    columns, *rows = csv.reader(data.decode().splitlines())
    samples = []
    for row in rows:
        values = {name: _value_in(name, text) for name, text in zip(columns, row, strict=True)}
        samples.append(Sample(**values))
    return samples


def _value_in(column: str, text: str) -> Any:
    if column == "started_s":
        # A race that an older release began has no start times in its first sets of processes.
        return float(text) if text else None
    return float(text) if column.endswith("_ms") else int(text)


def decision_in(data: bytes, where: object) -> Decision:
    """Parse a ``decision.json``. ``where`` names it in an error."""
    try:
        document = json.loads(data)
        check_format(document)
        return Decision.of(document)
    except _MALFORMED as error:
        raise Damaged(f"{where} is damaged ({error}).") from None


def read(folder: Path, *, verify: bool = False) -> Saved:
    """Read a cell's ``result.json``. Raises ``Damaged`` if the folder cannot be trusted.

    ``verify`` also checks the other files against the digests that the result holds.
    """
    path = folder / RESULT  # the file that an error names
    try:
        saved = _saved_in(folder, path.read_bytes())
        if verify:
            for name, digest in saved.digests.items():
                path = folder / name
                if digest_of(path.read_bytes()) != digest:
                    raise ValueError("it has changed since it was written")
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except (*_GONE, *_MALFORMED) as error:
        raise Damaged(f"{path} is damaged ({error}).") from None
    except OSError as error:  # from rights or a file server, so the file may well be whole
        raise StoreError.of("read", path, error) from None
    return saved


def _saved_in(folder: Path, result_json: bytes) -> Saved:
    document = json.loads(result_json)
    check_format(document)
    metrics = {name: float(value) for name, value in document["metrics"].items()}
    record = Record(dict(document["params"]), metrics, dict(document["tags"]))
    return Saved(
        folder=folder,
        name=document["name"],
        record=record,
        result=replace(result_of(record), measured_at=time_of(document["started_ms"])),
        started_ms=document["started_ms"],
        ended_ms=document["ended_ms"],
        result_id=digest_of(result_json),
        # Whatever a stored name says, it never leads out of the cell's folder.
        digests={Path(name).name: digest for name, digest in document["files"].items()},
    )
