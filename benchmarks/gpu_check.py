"""Check the CUDA paths on a real card, in under 8 minutes: python benchmarks/gpu_check.py

It needs transformers, a framework, NumPy, SciPy, psutil and filelock. It needs no Hydra, MLflow,
network or installed duelbench. With --rehearse it runs a tiny model on the CPU, which shows that
the script works and says nothing about a card.
"""

import argparse
import importlib.metadata
import os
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
from duelbench.core.cells import Cell  # noqa: E402
from duelbench.core.keys import Measure, Settings, Setup, Workload  # noqa: E402
from duelbench.core.results import Result  # noqa: E402
from duelbench.measure.measuring import measure  # noqa: E402
from duelbench.measure.workers.environment import python_of  # noqa: E402
from duelbench.stats.analysis import results_of  # noqa: E402

MOST_SECONDS = 480
#: How far our clock may be from a second one, as a share.
TOLERANCE = 0.03
BERT_BASE = {"model_type": "bert"}
TINY = BERT_BASE | {"hidden_size": 96, "num_hidden_layers": 1, "intermediate_size": 96}
#: Attention over this many tokens takes 3 TB.
TOO_MANY = 2**18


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


def is_installed(setup: Setup) -> bool:
    if setup.framework == "tf":
        has_models = version_of("tf_keras") and version_of("transformers").startswith("4.")
        return bool(has_models) or python_of(setup) != sys.executable
    if setup.framework in ("keras", "jax"):
        beneath = "jax" if setup.framework == "jax" else "tensorflow"
        return all(map(version_of, ["keras_hub", beneath])) or python_of(setup) != sys.executable
    packages = ["torch"]
    if setup.framework == "ort":
        packages += ["onnxruntime-gpu" if setup.device == "cuda" else "onnxruntime", "onnx"]
    return all(map(version_of, packages))


def setups_of(framework: str, device: str) -> Iterator[Setup]:
    backend, clocked, ways = FRAMEWORKS[framework]
    modes = {way.split()[0]: way.split()[0] for way in ways} | {"none": ways[0]}
    plain = Setup(
        framework=framework, backend=BUILT_IN_PREFIX + backend, modes=modes, device=device
    )
    if not is_installed(plain):
        print(f"{framework} is not installed for {device}, and is left out.")
        return
    if clocked:
        python = python_of(plain) if python_of(plain) != sys.executable else None
        plain = replace(
            plain, backend=clocked, backend_path=str(HERE / "gpu_clocks"), python=python
        )
    for mode, _, dtype in (way.partition(" ") for way in ways):
        accelerator = "none" if mode == ways[0] else mode
        yield replace(plain, accelerator=accelerator, mode=mode, dtype=dtype or "float32")


def raced(workload: Workload, setups: list[Setup]) -> list[Result]:
    seconds = 3 if setups[0].device == "cuda" else 0.3  # a rehearsal judges no time
    settings = Settings(measure=Measure(max_seconds=seconds, timeout=300))
    (race,) = measure([Cell(workload, setup) for setup in setups], settings)
    for measured in race:
        if measured.status not in ("ok", "oom"):
            print(f"--- {measured.cell.label}\n{measured.log[-1500:]}")
    return results_of(race, settings)


def race_checks(
    workload: Workload, setups: list[Setup], clocks: Path
) -> Iterator[tuple[bool, str]]:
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


def oom_checks(setups: list[Setup]) -> Iterator[tuple[bool, str]]:
    config = TINY | {"max_position_embeddings": TOO_MANY, "attn_implementation": "eager"}
    workload = Workload(
        model="long", config=config, weights="random", seq_len=TOO_MANY, new_tokens=None
    )
    plain = [setup for setup in setups if setup.accelerator == "none" and setup.precision.is_full]
    for result in raced(workload, plain):
        yield result.status == "oom", f"{result.setup}: {result.status}: {result.reason[:100]}"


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
    setups = [setup for name in options.frameworks for setup in setups_of(name, device)]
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
        for checks in (race_checks(workload, setups, Path(folder)), oom_checks(setups)):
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
