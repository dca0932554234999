"""What the benchmark scripts share. Run them one at a time, on an otherwise idle machine."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))

from duelbench.core.results import Result, Sample  # noqa: E402
from duelbench.stats.shares import exact_share  # noqa: E402
from duelbench.store.folder.cellfiles import SAMPLES, samples_in  # noqa: E402
from duelbench.store.folder.sweep_folder import open_sweep  # noqa: E402

RUN = [sys.executable, str(ROOT / "run.py")]


@dataclass(frozen=True)
class Measured:
    result: Result
    samples: list[Sample]
    race_s: float  # from its first load or preparation to its end


@contextlib.contextmanager
def workspace(keep: Path | None = None) -> Iterator[Path]:
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        yield keep.absolute()
        return
    with tempfile.TemporaryDirectory(prefix="duelbench-benchmark-") as folder:
        yield Path(folder)


def options_for(
    description: str, models: Collection[str], parts: Collection[str]
) -> argparse.Namespace:
    """Read the command of a benchmark that runs some parts for some models on one file."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", choices=models, action="append")
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--keep", type=Path, help="keep the sweeps in this folder")
    return parser.parse_args()


def timed(command: Sequence[object], cwd: Path, code: int = 0) -> tuple[float, str]:
    """Wall seconds and standard output."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if done.returncode != code:
        raise SystemExit(f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started, done.stdout


def sweep(place: Path, *arguments: object) -> Path:
    """Launch duelbench as a user would, and return the sweep's folder."""
    folder = Path(tempfile.mkdtemp(dir=place))
    timed([*RUN, *arguments, f"hydra.sweep.dir={folder}"], place)
    return folder


def cells_in(folder: Path) -> list[Measured]:
    return [
        Measured(
            saved.result,
            samples_in((saved.folder / SAMPLES).read_bytes()),
            (saved.ended_ms - saved.started_ms) / 1000,
        )
        for saved in open_sweep(folder).read().saved
    ]


def share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / whole:.0%})"


def rate(part: int, whole: int) -> str:
    """With Clopper and Pearson's 95% interval."""
    _, low, high = exact_share(part, whole)
    return f"{part} of {whole} ({part / whole:.0%}; {low:.1%} to {high:.1%})"


def bare_command(framework: str, shapes: Mapping[str, list[list[int]] | None]) -> list[str]:
    """bare.py, on presets' architectures."""
    plan = [
        [yaml.safe_load((ROOT / f"conf/model/{model}.yaml").read_text())["config"], own]
        for model, own in shapes.items()
    ]
    return [sys.executable, str(ROOT / "benchmarks/bare.py"), framework, json.dumps(plan)]
