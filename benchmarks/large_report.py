"""The wait for a report of 10,000 runs, from a folder and from MLflow.

python benchmarks/large_report.py [FOLDER to keep them in, and to find them again]

The timings in the runs are made up; the files and the store are real.
"""

import re
import sys
from pathlib import Path

from harness import ROOT, RUN, timed, workspace

from duelbench.store.mlflow.upload import Uploader

sys.path.append(str(ROOT / "tests/support"))

from synthetic import FOUR_SETUPS, sweep_in

CELLS = 10_000
CELL_ROWS = r'<table class="cells">.*?<tbody>(.*?)</tbody>'
GRID = f"model=glob(*,exclude=tiny*) batch=range(1,26) seq_len=range(8,88,8) {FOUR_SETUPS}"


def main() -> None:
    kept_folder = Path(sys.argv[1]) if len(sys.argv) > 1 else None
    with workspace(kept_folder) as place:
        if not (place / "sweep").exists():
            sweep = sweep_in(place / "sweep", GRID)
            Uploader(f"sqlite:///{place}/mlflow.db", None).upload(sweep, sweep.read().saved)
        for name, source in {"folder": "sweep", "MLflow": "--filter=metrics.oom = 0"}.items():
            wall_s, html = timed([*RUN, "report", source, "--format=html"], place)
            shown = sum(rows.count("<tr>") for rows in re.findall(CELL_ROWS, html, re.DOTALL))
            print(f"from {name}: {shown:,} of {CELLS:,} cells in {wall_s:.1f} s", flush=True)


if __name__ == "__main__":
    main()
