"""ONNX Runtime and OpenVINO under transformers 5, against the same setups under transformers 4.

    python benchmarks/transformers_versions.py sst2-test.tsv [--keep FOLDER]

It needs both environments of `make install`. The file is as for engines.py. The two versions of a
setup take turns in one race, on the file's rows as they are, and at 8 x 128.
"""

import argparse
import sys
from pathlib import Path

from engines import judged, on_data, slowdown
from harness import Measured, cells_in, sweep, workspace

from duelbench.catalog.transformers4 import is_version_4
from duelbench.core.keys import Setup
from duelbench.measure.workers.interpreters import transformers_4_python

MOST_SLOWDOWN, MOST_MORE_MEMORY = 1.03, 0.10
FUSED = ("framework=ort", "options.fusions=true")
#: By their names: the keys of a setup, and whether its speed has a target.
SETUPS = {
    "ONNX Runtime, fused": (FUSED, True),
    "ONNX Runtime int8, fused": ((*FUSED, "dtype=int8"), True),
    "OpenVINO": (("framework=openvino",), False),
}
SHAPES = {
    "one row at a time": ("batch=1",),
    "8 x 128": ("batch=8", "seq_len=128", "padding=max_length"),
}
#: The usual precision is too coarse for a target of 3%.
MEASURING = ("time_rows=48", "judge_rows=48", "measure.precision=0.01", "measure.max_seconds=15")


def raced(place: Path, file: Path, *keys: str) -> tuple[Measured, Measured]:
    """Return a setup's cell under transformers 5, and that under 4."""
    pythons = f"python={sys.executable},{transformers_4_python(Setup())}"
    arguments = [*on_data("classifier", file), *keys, *MEASURING, pythons]
    cells = cells_in(sweep(place, *arguments, f"cache_dir={place / 'cache'}"))
    by_age = {is_version_4(one.result.facts["version.transformers"]): one for one in cells}
    return by_age[False], by_age[True]


def compared(name: str, newer: Measured, older: Measured, has_speed_target: bool) -> list[bool]:
    ratio = slowdown(newer, older)
    on_speed = (
        f"{name}: {newer.result.timed.latency_median_ms:.2f} ms, which is {ratio.value:.3f} "
        f"({ratio.low:.3f} to {ratio.high:.3f}) of the time under 4"
    )
    ours_mb, theirs_mb = newer.result.peak_memory_mb, older.result.peak_memory_mb
    more_memory = ours_mb / theirs_mb - 1
    on_memory = f"{name}: a peak of {ours_mb:.0f} MB against {theirs_mb:.0f}, {more_memory:+.1%}"
    met = [judged(abs(more_memory) <= MOST_MORE_MEMORY, on_memory)]
    if not has_speed_target:
        print(f"       {on_speed}")
        return met
    for one in (newer, older):
        facts = one.result.facts
        print(f"       transformers {facts['version.transformers']}: {facts['fused_operators']}")
    return [*met, judged(ratio.value <= MOST_SLOWDOWN, on_speed)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    if not transformers_4_python(Setup()):
        parser.error("there is no environment with transformers 4 beside this one")
    met = []
    with workspace(options.keep) as place:
        for setup, (keys, has_speed_target) in SETUPS.items():
            for shape, shape_keys in SHAPES.items():
                newer, older = raced(place, options.file.resolve(), *keys, *shape_keys)
                met += compared(f"{setup}, {shape}", newer, older, has_speed_target)
    print(f"On {newer.result.facts['hardware.cpu']}.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
