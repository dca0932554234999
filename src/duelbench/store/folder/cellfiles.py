"""The four files of one cell, which are also its MLflow artifacts."""

import csv
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from duelbench.config import stored
from duelbench.core.decision import Decision
from duelbench.core.formats import FORMAT, check_format
from duelbench.core.keys import Settings
from duelbench.core.records import Record, record_of, result_of
from duelbench.core.results import Measurement, Result, Sample, time_of
from duelbench.errors import BadInput, Damaged, StoreError

RESULT, CONFIG, SAMPLES, LOG = "result.json", "config.yaml", "samples.csv", "worker.log"
_GONE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Saved:
    folder: Path
    name: str
    record: Record  # as it is on disk, and goes to MLflow
    result: Result
    started_ms: int
    ended_ms: int
    result_id: str  # differs between two measurements of one cell

    def of_sweep(self, sweep_id: str) -> "Saved":
        """A copy that became a sweep of its own has cells that name the one it was copied from."""
        if self.result.sweep == sweep_id:
            return self
        record = replace(self.record, tags={**self.record.tags, "sweep": sweep_id})
        return replace(self, record=record, result=replace(self.result, sweep=sweep_id))


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def files_of(measured: Measurement, result: Result, settings: Settings) -> dict[str, bytes]:
    config = stored.dump_cell(measured.cell, settings)
    texts = {
        CONFIG: yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
        SAMPLES: _csv_of(measured.samples),
        LOG: measured.log,
    }
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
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
    """In one folder for each cell, under its label."""
    return {
        f"{measured.cell.label}/{name}": data
        for measured, result in zip(measurements, results, strict=True)
        for name, data in files_of(measured, result, settings).items()
    }


def _csv_of(samples: Sequence[Sample]) -> str:
    """A column that would hold only its default is left out."""
    defaults = Sample._field_defaults.items()
    unused = {name for name, value in defaults if all(getattr(s, name) == value for s in samples)}
    names = [name for name in Sample._fields if name not in unused]
    rows = (names, *([getattr(sample, name) for name in names] for sample in samples))
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def samples_in(data: bytes) -> list[Sample]:
    names, *rows = csv.reader(data.decode().splitlines())
    kinds: list[Any] = [float if name.endswith("_ms") else int for name in names]
    return [
        Sample(**{name: kind(text) for name, kind, text in zip(names, kinds, row, strict=True)})
        for row in rows
    ]


def decision_in(data: bytes, where: object) -> Decision:
    try:
        check_format(document := json.loads(data))
        return Decision.of(document)
    except _MALFORMED as error:
        raise Damaged(f"{where} is damaged ({error}).") from None


def read(folder: Path, *, verify: bool = False) -> Saved:
    """``verify`` also checks the other files against the digests that the result holds."""
    path = folder / RESULT
    try:
        data = path.read_bytes()
        document = json.loads(data)
        check_format(document)
        metrics = {name: float(value) for name, value in document["metrics"].items()}
        record = Record(dict(document["params"]), metrics, dict(document["tags"]))
        times = document["started_ms"], document["ended_ms"]
        result = replace(result_of(record), measured_at=time_of(times[0]))
        saved = Saved(folder, document["name"], record, result, *times, digest_of(data))
        for name, digest in document["files"].items() if verify else ():
            path = folder / Path(name).name
            if digest_of(path.read_bytes()) != digest:
                raise ValueError("it has changed since it was written")
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except (*_GONE, *_MALFORMED) as error:
        raise Damaged(f"{path} is damaged ({error}).") from None
    except OSError as error:  # rights or a file server; the file may be whole
        raise StoreError.of("read", path, error) from None
    return saved
