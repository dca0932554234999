"""Peaks of resident workers against those of a fresh process per cell.

python benchmarks/peak_memory.py [KEY=VALUE...]
"""

import sys

from harness import cells_in, sweep, workspace

GRID = ("framework=torch,tf", "accelerator=none,xla", "batch=8,1", "seq_len=256,16")
QUICK = ("measure.samples=2", "measure.warmup=1")


def main() -> None:
    with workspace() as place:
        resident, fresh = (
            cells_in(sweep(place, *(sys.argv[1:] or GRID), *QUICK, f"measure.isolate={isolate}"))
            for isolate in ("false", "true")
        )
    for pair in zip(resident, fresh, strict=True):
        ours, theirs = (cell.result.peak_memory_mb for cell in pair)
        params = pair[0].result.params
        print(
            f"{pair[0].result.label} {params['batch']}x{params['seq_len']}: "
            f"{ours:.0f} MB resident, {theirs:.0f} MB isolated, {ours / theirs - 1:+.1%}"
        )


if __name__ == "__main__":
    main()
