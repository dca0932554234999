"""The engines and int8: their speed, against PyTorch and against setups made by hand, and more.

    python benchmarks/engines.py sst2-test.tsv [--model NAME] [--part NAME] [--keep FOLDER]

The file has no header. Each line is a sentence, a tab, and 0 or 1. ``speed`` races every setup
beside the recipes of by_hand/, on the file's first rows padded to each shape. ``quality`` races
ten setups on the whole file, from an empty cache, and then sweeps them a second time.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import ROOT, RUN, Measured, cells_in, options_for, sweep, timed, workspace

from duelbench.stats import paired, passes

MODELS = {
    "classifier": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "embedder": "sentence-transformers/all-MiniLM-L6-v2",
}
TEN = "framework=torch,ort,openvino dtype=float32,int8,int8_static options.fusions=false,true"
#: By the recipe: the setup of duelbench's that does the same.
TWINS = {
    "ort": "ort-graph",
    "ort_fused": "ort-graph-fusions.true",
    "ort_int8": "ort-graph-int8",
    "ort_fused_int8": "ort-graph-int8-fusions.true",
    "ort_static": "ort-graph-int8_static",
    "ov": "openvino-graph",
    "ov_static": "openvino-graph-int8_static",
    "torchao": "torch-compile-int8-freezing.true",
}
#: By batch and length: the least speed-up of the classifier's best int8 setup, and the passes.
SHAPES = {(1, 32): (4, 16), (8, 128): (2.5, 10)}
TIMED_ROWS = 32
MOST_SLOWDOWN, LEAST_AGREEMENT, MOST_GB = 1.05, 0.99, 12


def judged(is_met: bool, text: str) -> bool:
    print(f"{'met   ' if is_met else 'MISSED'} {text}", flush=True)
    return is_met


def with_interval(estimate) -> str:
    return f"{estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})"


def on_data(model: str, file: Path) -> list[str]:
    return [
        f"checkpoint={MODELS[model]}",
        "task=predict",
        f"data={file}",
        "header=false",
        "columns=1",
    ]


def name_of(result) -> str:
    return result.setup.replace("-dynamic.false", "")


def slowdown(ours: Measured, theirs: Measured):
    sides = (passes.evened(one.samples, one.result) for one in (ours, theirs))
    return paired.speedup(*sides, paired.Method.of(ours.result, theirs.result))


def speed(place: Path, model: str, file: Path) -> list[bool]:
    few, made = place / "first-rows.tsv", Path(tempfile.mkdtemp(dir=place))
    few.write_text("".join(file.read_text("utf-8").splitlines(True)[:TIMED_ROWS]), "utf-8")
    timed([sys.executable, ROOT / "benchmarks/by_hand/recipes.py", MODELS[model], few, made], place)
    os.environ["GRAPHS_MADE_BY_HAND"] = str(made)
    grid = [
        *("--config-dir", ROOT / "benchmarks/by_hand", *on_data(model, few), f"cache_dir={made}"),
        *TEN.replace("openvino", "openvino,hand").split(),
        *("accelerator=none,compile", "options.freezing=true", "options.dynamic=false"),
        *(f"options.recipe={','.join(TWINS)}", "padding=max_length", "measure.warmup=1"),
    ]
    met = []
    for (batch, length), (least, count) in SHAPES.items():
        shape = (
            f"batch={batch}",
            f"seq_len={length}",
            f"measure.samples={count * TIMED_ROWS // batch}",
        )
        found = cells_in(sweep(place, *grid, *shape))
        cells = {name_of(one.result): one for one in found}
        facts = found[0].result.facts
        print(f"\n{model} at {batch} x {length}, on {facts['hardware.cpu']}")
        for label, one in sorted(cells.items()):
            result = one.result
            gain = with_interval(result.speedup) if result.speedup.low else "1"
            print(f"{label:42} {result.timed.latency_median_ms:7.2f} ms  speed-up {gain}")
        for recipe, label in TWINS.items():
            ratio = slowdown(cells[label], cells[f"hand-made-recipe.{recipe}"])
            text = f"{label} takes {with_interval(ratio)} of the time by hand"
            met.append(judged(ratio.value <= MOST_SLOWDOWN, text))
        int8 = (one.result for one in found if one.result.params["dtype"].startswith("int8"))
        best = max(int8, key=lambda result: result.speedup.value)
        text = f"the best int8 setup, {best.setup}, gains {with_interval(best.speedup)}"
        if model == "classifier" and "vnni" in facts["hardware.cpu_instructions"]:
            met.append(judged(best.speedup.value >= least, f"{text}; target {least}"))
        else:
            print(text)
    return met


def watched(place: Path, *arguments: str) -> tuple[list[Measured], float, float]:
    """A sweep's cells, its seconds, and the most GB that all its processes held together."""
    folder, started, most = Path(tempfile.mkdtemp(dir=place)), time.monotonic(), 0
    command = [*RUN, *arguments, f"hydra.sweep.dir={folder}"]
    driver = psutil.Popen(command, cwd=place, stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [driver, *driver.children(recursive=True)]
            most = max(most, sum(one.memory_info().rss for one in family))
        time.sleep(0.5)
    if driver.returncode:
        raise SystemExit(f"{command} ended with {driver.returncode}")
    return cells_in(folder), time.monotonic() - started, most / 1e9


def quality(place: Path, model: str, file: Path) -> list[bool]:
    cache = Path(tempfile.mkdtemp(dir=place))
    grid = [*on_data(model, file), *TEN.split(), f"cache_dir={cache}", "measure.max_seconds=3"]

    def graphs() -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in cache.glob("graphs/*/model.*")}

    cells, first_s, used_gb = watched(place, *grid)
    results, written = sorted((one.result for one in cells), key=lambda r: r.position), graphs()
    print(f"\n{model}, one row at a time; agreement on {results[0].agreement_rows:.0f} rows")
    for r in results:
        print(
            f"{r.setup:36} {r.speedup.value:5.2f}x  {r.agreement:.2%} ({r.agreement_low:.2%} to "
            f"{r.agreement_high:.2%})  {r.model_size_mb:4.0f} MB, peak {r.peak_memory_mb:4.0f} MB"
        )
    best = max((r for r in results if r.lossy), key=lambda r: r.speedup.value)
    text = f"the fastest int8 setup, {best.setup}, agrees in {best.agreement:.2%}"
    met = [judged(best.agreement >= LEAST_AGREEMENT, text)]
    together = len({sample.turn for one in cells for sample in one.samples[:1]}) == 1
    text = (
        f"{len(cells)} setups took turns {'together' if together else 'apart'} in {used_gb:.1f} GB"
    )
    met.append(judged(together and used_gb <= MOST_GB, text))
    cells, second_s, _ = watched(place, *grid)
    states = {one.result.facts.get("graph_cache", "warm") for one in cells}
    text = (
        f"the second sweep found the cache {'/'.join(states)}: {second_s:.0f} s, not {first_s:.0f}"
    )
    return [*met, judged(states == {"warm"} and graphs() == written, text)]


def main() -> int:
    parts = {"speed": speed, "quality": quality}
    options = options_for(__doc__, MODELS, parts)
    with workspace(options.keep) as place:
        met = [
            one
            for model in options.model or MODELS
            for part in options.part or parts
            for one in parts[part](place, model, options.file.resolve())
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
