"""Hold ``profile=true`` against its targets: sums, planted work, the count, and the time it adds.

python benchmarks/profiles.py [--part PART]... [--runs N]
"""

import argparse
import statistics
import time
from pathlib import Path

from harness import ROOT, cells_in, share, sweep, workspace

from duelbench.core.cells import grouped
from duelbench.core.profiles import ATTENTION, ELEMENTWISE, MATMUL, MOVEMENT, OUTSIDE
from duelbench.core.results import Result
from duelbench.stats.profiles import difference_of

_MOST_MISFIT = 0.15
_SHORTEST_CALL_MS = 20
_MOST_ERROR_IN_SIZE = 0.2
_MOST_ERROR_IN_COUNT = 0.02
_MOST_ADDED_S = 3
#: The kinds that are planted in each framework. An export keeps no Python.
_PLANTED = {
    "torch": (MATMUL, ATTENTION, ELEMENTWISE, MOVEMENT, OUTSIDE),
    "ort": (MATMUL, ATTENTION, ELEMENTWISE, MOVEMENT),
}
#: Left to itself, glibc keeps more memory once it has seen a large tensor. Planted work would then
#: spare the rest of the model its page faults, and the timed difference would not be its size.
_STEADY_ALLOCATOR = ("env.MALLOC_MMAP_THRESHOLD_=33554432", "env.MALLOC_TRIM_THRESHOLD_=1000000000")
#: BERT-base and GPT-2 have these in common.
_LAYERS = 12
_WIDTH = 768


def _results_of(place: Path, *arguments: object) -> list[Result]:
    return [cell.result for cell in cells_in(sweep(place, *arguments))]


def _met(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def sums(place: Path, _runs: int) -> None:
    """Compare the sum of each cell's kinds with the median of its timed calls."""
    results = _results_of(
        place,
        "framework=torch,tf,ort,openvino,jax",
        "accelerator=none,compile,xla",
        "batch=1,4",
        "measure.max_seconds=3",
        "profile=true",
    )
    misfits = []
    for result in results:
        assert result.profiled, f"{result.label}: {result.reason}{result.warnings}"
        median_ms, profile = result.timed.latency_median_ms, result.profiled
        misfit = profile.total_ms / median_ms - 1
        print(
            f"{result.batch} x {result.seq_len} {result.label}: {profile.total_ms:.1f} ms against "
            f"{median_ms:.1f} ({misfit:+.1%}); the profiler added {profile.slowdown - 1:.1%}; "
            f"{result.peak_share:.0%} of {result.peak_gflops:.0f} GFLOP/s"
        )
        if median_ms >= _SHORTEST_CALL_MS:
            misfits.append(abs(misfit))
    within = sum(misfit <= _MOST_MISFIT for misfit in misfits)
    print(f"Sums within 15%: {share(within, len(misfits))}: {_met(within == len(misfits))}")


def planted(place: Path, runs: int) -> None:
    """Race a model against copies with extra work. Its true size is the timed difference."""
    for framework, kinds in _PLANTED.items():
        modules = ",".join(f"planted_net:{name}" for name in ("plain", *kinds))
        findings = []
        for _ in range(runs):
            plain, *others = _results_of(
                place,
                f"framework={framework}",
                f"module={modules}",
                "inputs=planted_net:example",
                f"module_dir={ROOT / 'benchmarks/planted'}",
                "across=model",
                *_STEADY_ALLOCATOR,
                "measure.max_seconds=1.5",
                "profile=true",
            )
            findings += [_finding(plain, other) for other in others]
        for kind, own in grouped(findings, lambda finding: finding[0]).items():
            errors = [error for _, _, error in own if error is not None]
            hits = sum(abs(error) <= _MOST_ERROR_IN_SIZE for error in errors)
            size = statistics.median(size for _, size, _ in own)
            print(
                f"{framework}, {kind}, {size:.0%} of a call: named in {len(errors)}, and within "
                f"20% in {share(hits, runs)}: {_met(hits >= 0.9 * runs)}; errors "
                + " ".join(f"{error:+.0%}" for error in errors)
            )


def _finding(plain: Result, slowed: Result) -> tuple[str, float, float | None]:
    """Return the planted kind, its share of a plain call, and if it was named, its size's error."""
    assert plain.profiled and slowed.profiled and slowed.speedup, (slowed.reason, slowed.warnings)
    kind = slowed.params["module"].rpartition(":")[2]
    size = 1 / slowed.speedup.value - 1
    difference = difference_of(slowed.profiled, plain.profiled, 1 + size)
    if not difference or difference.parts[0].kinds != (kind,):
        return kind, size, None
    return kind, size, difference.parts[0].extra_ms / (size * plain.timed.latency_median_ms) - 1


def _gflop_by_hand(batch: int, length: int) -> float:
    """Count two operations for each weight and token, and attention's two products."""
    weights_in_a_layer = 4 * _WIDTH**2 + 2 * _WIDTH * 4 * _WIDTH
    attention = 2 * 2 * length**2 * _WIDTH
    return batch * _LAYERS * (2 * length * weights_in_a_layer + attention) / 1e9


def count(place: Path, _runs: int) -> None:
    """Compare the count with one by hand. PyTorch does not race, so it is called on to count."""
    arguments = "model=bert-base-cased,gpt2", "framework=tf", "batch=2", "seq_len=16,256"
    for result in _results_of(place, *arguments, "measure.samples=2", "profile=true"):
        assert result.gflop_per_call, result.notes
        by_hand = _gflop_by_hand(result.batch, result.seq_len)
        error = result.gflop_per_call / by_hand - 1
        is_met = abs(error) <= _MOST_ERROR_IN_COUNT
        print(
            f"{result.model} at {result.batch} x {result.seq_len}: {result.gflop_per_call:.3f} "
            f"GFLOP against {by_hand:.3f} ({error:+.2%}): {_met(is_met)}"
        )


def added(place: Path, _runs: int) -> None:
    """Time whole sweeps with profiles and without, so that counts, peaks and reloads all show."""
    for grid in (
        ("framework=torch,tf", "batch=1,2,4,8"),
        ("framework=torch,ort,openvino", "model=bert-base-cased", "seq_len=32,128"),
    ):
        seconds = {}
        sweep(place, *grid, "measure.samples=1")  # fills the caches
        for profile in ("false", "true"):
            started_s = time.perf_counter()
            folder = sweep(place, *grid, "measure.samples=10", f"profile={profile}")
            seconds[profile] = time.perf_counter() - started_s
        added_s = (seconds["true"] - seconds["false"]) / len(cells_in(folder))
        print(
            f"{' '.join(grid)}: {seconds['false']:.0f} s without and {seconds['true']:.0f} s with, "
            f"{added_s:.1f} s for a cell: {_met(added_s < _MOST_ADDED_S)}"
        )


def main() -> None:
    parts = {part.__name__: part for part in (sums, planted, count, added)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--runs", type=int, default=10, help="of the part with planted work")
    parser.add_argument("--keep", type=Path, help="keep the sweeps in this folder")
    options = parser.parse_args()
    with workspace(options.keep) as place:
        for name in options.part or parts:
            parts[name](place, options.runs)


if __name__ == "__main__":
    main()
