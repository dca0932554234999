"""Check the CUDA paths on a real card, in under 8 minutes: python benchmarks/gpu_check.py

It needs transformers, a framework, NumPy, SciPy, psutil and filelock, and PyTorch for the checks on
data. It needs no Hydra, MLflow, network or installed duelbench. With --rehearse it runs a tiny
model on the CPU, which shows that the script works and says nothing about a card.
"""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "src"))

from duelbench.catalog.frameworks import BUILT_IN_PREFIX  # noqa: E402
from duelbench.catalog.tasks import PREDICT  # noqa: E402
from duelbench.core.abilities import declaration_of  # noqa: E402
from duelbench.core.cells import Cell  # noqa: E402
from duelbench.core.keys import Measure, Settings, Setup, Workload  # noqa: E402
from duelbench.core.results import Result  # noqa: E402
from duelbench.data.source import SAMPLE, digest_of, path_of  # noqa: E402
from duelbench.deploy.handing import hand_over, refusal_of  # noqa: E402
from duelbench.measure.host import transformers4  # noqa: E402
from duelbench.measure.measuring import Observer, measure, open_pool  # noqa: E402
from duelbench.measure.workers.interpreters import python_of  # noqa: E402
from duelbench.measure.workers.pool import Pool  # noqa: E402
from duelbench.measure.workers.process import Failure  # noqa: E402
from duelbench.stats.analysis import results_of  # noqa: E402

MOST_SECONDS = 480
#: How far our clock may be from a second one, as a share.
TOLERANCE = 0.03
BERT_BASE = {"model_type": "bert"}
TINY = BERT_BASE | {"hidden_size": 96, "num_hidden_layers": 1, "intermediate_size": 96}
#: Attention over this many tokens takes 3 TB.
TOO_MANY = 2**18
#: In float32, only a text on the very edge between two labels may change its own.
LEAST_AGREEMENT = 0.99

#: Whether a check has passed, and a line that says what it found.
Checks = Iterator[tuple[bool, str]]


class Framework(NamedTuple):
    backend: str
    #: A subclass in gpu_clocks/ that also reads a second clock.
    clocked_backend: str | None
    #: The setups to race, each as a mode and perhaps a dtype. The first has no accelerator.
    ways: list[str]


FRAMEWORKS = {
    "torch": Framework(
        "pytorch.TorchBackend",
        "torch_clock.Clocked",
        ["eager", "torchscript", "compile", "eager bfloat16", "eager float16"],
    ),
    "tf": Framework(
        "tensorflow.TensorFlowBackend",
        "tf_clock.Clocked",
        ["graph", "xla", "xla_auto", "graph float16"],
    ),
    "keras": Framework("kerashub.on_tensorflow.KerasBackend", None, ["graph"]),
    "jax": Framework("kerashub.on_jax.JaxBackend", None, ["jit"]),
    "ort": Framework("ort.OrtBackend", None, ["graph"]),
}


def version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


def other_python_of(setup: Setup) -> str | None:
    """Return the interpreter of a setup that has an environment beside this one."""
    python = python_of(Cell(Workload(config=BERT_BASE), setup))
    return python if python != sys.executable else None


def is_installed(setup: Setup) -> bool:
    if other_python_of(setup):
        return True
    if setup.framework == "tf":
        return bool(version_of("tf_keras")) and transformers4.is_in_own_environment()
    if setup.framework in ("keras", "jax"):
        beneath = "jax" if setup.framework == "jax" else "tensorflow"
        return all(map(version_of, ["keras_hub", beneath]))
    packages = ["torch"]
    if setup.framework == "ort":
        packages += ["onnxruntime-gpu" if setup.device == "cuda" else "onnxruntime", "onnx"]
    return all(map(version_of, packages))


def plain_setup_of(framework: str, device: str) -> Setup:
    backend, _, ways = FRAMEWORKS[framework]
    modes = {way.split()[0]: way.split()[0] for way in ways} | {"none": ways[0]}
    return Setup(
        framework=framework,
        backend=BUILT_IN_PREFIX + backend,
        modes=modes,
        mode=ways[0],
        device=device,
    )


def ways_of(plain: Setup) -> Iterator[Setup]:
    """Yield the framework's setups to race, with a second clock where it has one."""
    _, clocked, ways = FRAMEWORKS[plain.framework]
    if clocked:
        folder = str(HERE / "gpu_clocks")
        plain = replace(plain, backend=clocked, backend_path=folder, python=other_python_of(plain))
    for mode, _, dtype in (way.partition(" ") for way in ways):
        accelerator = "none" if mode == ways[0] else mode
        yield replace(plain, accelerator=accelerator, mode=mode, dtype=dtype or "float32")


def settings_for(device: str) -> Settings:
    seconds = 3 if device == "cuda" else 0.3  # a rehearsal judges no time
    return Settings(measure=Measure(max_seconds=seconds, timeout=300))


def raced(workload: Workload, setups: list[Setup], pool: Pool | None = None) -> list[Result]:
    settings = settings_for(setups[0].device)
    (race,) = measure([Cell(workload, setup) for setup in setups], settings, pool=pool)
    for measured in race:
        if measured.status not in ("ok", "oom"):
            print(f"--- {measured.cell.label}\n{measured.log[-1500:]}")
    return results_of(race, settings)


def race_checks(workload: Workload, setups: list[Setup], clocks: Path) -> Checks:
    results = raced(workload, setups)
    facts = {name: value for result in results for name, value in result.facts.items()}
    for name, value in sorted(facts.items()):
        if name.startswith(("hardware.", "version.")):
            print(f"      {name}: {value}")
    for setup, result in zip(setups, results, strict=True):
        if not result.timing or result.output_error is None:
            yield False, f"{result.setup}: {result.status}: {result.reason or result.warnings}"
            continue
        ours_ms = result.timing.latency_median_ms
        yield True, f"{result.setup}: {ours_ms:.3f} ms, output error {result.output_error:.1e}"
        if setup.backend_path:
            theirs_ms = float(
                (clocks / f"{setup.framework}-{setup.mode}-{setup.dtype}").read_text()
            )
            gap = ours_ms / theirs_ms - 1
            # A CPU that others share is too unsteady for the tolerance.
            is_close = abs(gap) <= TOLERANCE or setup.device == "cpu"
            yield is_close, f"{result.setup}: {gap:+.1%} from the second clock's {theirs_ms:.3f} ms"


def oom_checks(setups: list[Setup]) -> Checks:
    config = TINY | {"max_position_embeddings": TOO_MANY, "attn_implementation": "eager"}
    workload = Workload(
        model="long", config=config, weights="random", seq_len=TOO_MANY, new_tokens=None
    )
    plain = [setup for setup in setups if setup.accelerator == "none" and setup.precision.is_full]
    for result in raced(workload, plain):
        yield result.status == "oom", f"{result.setup}: {result.status}: {result.reason[:100]}"


def data_checks(config: dict[str, object], plain_setups: list[Setup], folder: Path) -> Checks:
    """Classify the built-in texts, and hand over each setup that has a script."""
    setups = [setup for setup in plain_setups if PREDICT in declaration_of(setup).tasks]
    if not (setups and version_of("torch")):
        print("The checks on data need PyTorch and a framework that predicts, and are left out.")
        return
    checkpoint = str(folder / "classifier")
    writing = [HERE / "gpu_classifier.py", checkpoint, json.dumps(config), path_of(SAMPLE)]
    subprocess.run([sys.executable, *writing], check=True)
    workload = Workload(
        model="classifier",
        source=checkpoint,
        weights="pretrained",
        task=PREDICT.name,
        data=SAMPLE,
        data_digest=digest_of(SAMPLE),
        batch=8,
        seq_len=None,
        new_tokens=None,
    )
    with open_pool(settings_for(setups[0].device), Observer(), None) as pool:
        for setup, result in zip(setups, raced(workload, setups, pool), strict=True):
            yield answers_check(result)
            cell = Cell(workload, setup)
            if result.status == "ok" and not refusal_of(cell):
                yield script_check(cell, result, pool, folder / result.setup)


def answers_check(result: Result) -> tuple[bool, str]:
    name = f"{result.setup} on data"
    if result.agreement is None:
        return False, f"{name}: {result.status}: {result.reason or result.warnings}"
    has_passed = result.agreement >= LEAST_AGREEMENT and result.verified_against != "nothing"
    found = f"{result.agreement:.1%} agreement, verified against {result.verified_against}"
    return has_passed, f"{name}: {found}"


def script_check(cell: Cell, result: Result, pool: Pool, folder: Path) -> tuple[bool, str]:
    name = f"{result.setup} handed over"
    try:
        return True, f"{name}: {hand_over(cell, result, pool, folder, []).checked_in_words}"
    except Failure as failure:
        return False, f"{name}: {failure.reason}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("frameworks", nargs="*", default=list(FRAMEWORKS), metavar="FRAMEWORK")
    options = parser.parse_args()
    started_s = time.monotonic()
    unknown = set(options.frameworks) - FRAMEWORKS.keys()
    if unknown:
        parser.error(f"{min(unknown)} is none of {', '.join(FRAMEWORKS)}")
    device = "cpu" if options.rehearse else "cuda"
    plain_setups = []
    for name in options.frameworks:
        if is_installed(plain := plain_setup_of(name, device)):
            plain_setups.append(plain)
        else:
            print(f"{name} is not installed for {device}, and is left out.")
    setups = [setup for plain in plain_setups for setup in ways_of(plain)]
    if not setups:
        return 1
    # Large enough that the card, and not the host's launching of kernels, sets the pace.
    config, batch, seq_len = (TINY, 2, 16) if options.rehearse else (BERT_BASE, 32, 512)
    workload = Workload(
        model="bert", config=config, weights="random", batch=batch, seq_len=seq_len, new_tokens=None
    )
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(GPU_CHECK_FOLDER=folder, HF_HUB_OFFLINE="1")
        for checks in (
            race_checks(workload, setups, Path(folder)),
            data_checks(config, plain_setups, Path(folder)),
            oom_checks(setups),
        ):
            for has_passed, text in checks:
                if not has_passed:
                    failures += 1
                print(f"{'ok  ' if has_passed else 'FAIL'}  {text}", flush=True)
    took_s = time.monotonic() - started_s
    summary = f"{failures} checks failed, in {took_s:.0f} s of {MOST_SECONDS} allowed."
    if options.rehearse:
        summary += " This was a rehearsal, in which the clocks are not judged."
    print(summary)
    return int(failures > 0 or took_s > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
