"""The four files of one cell, which are also its MLflow artifacts."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from duelbench.cells import Settings
from duelbench.config import stored
from duelbench.errors import BadInput, StoreError
from duelbench.results import Record, Result

RESULT, CONFIG = "result.json", "config.yaml"


@dataclass(frozen=True)
class Saved:
    folder: Path
    name: str
    record: Record
    started_ms: int
    ended_ms: int
    result_id: str  # differs between two measurements of one cell


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def files_of(result: Result, settings: Settings, sweep_tags: dict[str, str]) -> dict[str, bytes]:
    is_generation = any(sample.first_token_ms is not None for sample in result.samples)
    columns = 4 if is_generation else 3
    rows = [("process", "turn", "latency_ms", "first_token_ms")[:columns]]
    rows += [tuple(f"{value:.7g}" for value in sample[:columns]) for sample in result.samples]
    config = stored.dump_cell(result.cell, settings)
    texts = {
        CONFIG: yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
        "samples.csv": "".join(",".join(row) + "\n" for row in rows),
        "worker.log": result.log,
    }
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    document = {
        "format": stored.FORMAT,
        "name": result.cell.name,
        "started_ms": result.started_ms,
        "ended_ms": result.ended_ms,
        "params": result.record.params,
        "metrics": result.record.metrics,
        "tags": result.record.tags | sweep_tags,
        "files": {name: _digest(data) for name, data in files.items()},
    }
    return files | {RESULT: json.dumps(document, indent=1, allow_nan=False).encode()}


def read(folder: Path, *, verify: bool = False) -> Saved:
    """``verify`` also checks the other files against the digests that the result holds."""
    path = folder / RESULT
    try:
        data = path.read_bytes()
        document = json.loads(data)
        stored.check_format(document)
        metrics = {name: float(value) for name, value in document["metrics"].items()}
        record = Record(dict(document["params"]), metrics, dict(document["tags"]))
        if missing := {"status", "setup", "cell_id"} - record.tags.keys():
            raise KeyError(*missing)
        times = document["started_ms"], document["ended_ms"]
        saved = Saved(folder, document["name"], record, *times, _digest(data))
        for name, digest in document["files"].items() if verify else ():
            path = folder / Path(name).name
            if _digest(path.read_bytes()) != digest:
                raise ValueError("it has changed since it was written")
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise StoreError(f"{path} is damaged ({error}).") from None
    return saved
