"""Put sweeps' cells into docs/study.csv, in place of earlier rows of the same workloads.

python benchmarks/study_rows.py models|shapes|memory MACHINE_NAME SWEEP_DIR
"""

import argparse
from pathlib import Path

import pandas as pd
from harness import ROOT, cells_in

from duelbench.report.content.rows import rows_of
from duelbench.stats import paired

CSV = ROOT / "docs/study.csv"
WORKLOAD = ["run", "machine", "model", "batch", "seq_len"]
COLUMNS = (
    *WORKLOAD, "setup", "status", "latency_mean_ms", "latency_std_ms", "latency_median_ms",
    "samples", "speedup", "speedup_low", "speedup_high", "verdict", "paired",
    "over_graph", "over_graph_low", "over_graph_high", "contended", "output_error",
    "peak_memory_mb", "load_s", "prepare_s", "reason", "threads", "measure.max_seconds",
    "measure.warmup", "sweep", "hardware.cpu", "hardware.cpu_instructions", "hardware.memory_gb",
    "version.torch", "version.tensorflow", "version.transformers",
)  # fmt: skip


def rows_in(run: str, machine: str, folder: Path) -> pd.DataFrame:
    """``over_graph`` is XLA's speed-up over ``tf.function``, from the turns that those two took."""
    cells = cells_in(folder)
    samples = {(c.result.workload_id, c.result.setup): c.samples for c in cells}
    rows = rows_of([cell.result for cell in cells])
    for row in rows:
        graph, own = (samples.get((row["workload_id"], s)) for s in ("tf-graph", row["setup"]))
        if row["setup"] == "tf-xla" and graph and own:
            names = ("over_graph", "over_graph_low", "over_graph_high")
            row |= zip(names, paired.speedup(graph, own), strict=True)
    return pd.DataFrame(rows).assign(run=run, machine=machine).reindex(columns=COLUMNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=["models", "shapes", "memory"])
    parser.add_argument("machine", help="seconds are summed only within one machine")
    parser.add_argument("sweep", type=Path)
    options = parser.parse_args()
    rows = rows_in(options.run, options.machine, options.sweep)
    if CSV.exists():
        old = pd.read_csv(CSV)
        is_replaced = old.set_index(WORKLOAD).index.isin(rows.set_index(WORKLOAD).index)
        rows = pd.concat([old[~is_replaced], rows])[list(COLUMNS)]
    rows.to_csv(CSV, index=False, float_format="%.5g")


if __name__ == "__main__":
    main()
