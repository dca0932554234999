"""Print the figures of docs/study.md and draw its chart, from docs/study.csv alone.

python benchmarks/study.py
"""

from collections import Counter
from dataclasses import dataclass
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from study_rows import CSV, WORKLOAD

from duelbench.core.keys import Measure
from duelbench.core.results import Estimate
from duelbench.stats.overall import overall_speedup
from duelbench.stats.verdicts import verdict


@dataclass(frozen=True)
class Duel:
    title: str
    setup: str
    against: str
    column: str
    in_2019: float


SMALL, LARGE = 32, 512  # batch times length
DUELS = (
    Duel("TensorFlow over PyTorch", "tf-graph", "torch-eager", "speedup", 0.748 / 0.823),
    Duel("TorchScript over eager", "torch-torchscript", "torch-eager", "speedup", 1.2),
    Duel("XLA over tf.function", "tf-xla", "tf-graph", "over_graph", 1.15),
)
COLOURS = ("#0072B2", "#009E73", "#D55E00", "#CC79A7")


def pairs(rows: pd.DataFrame, duel: Duel) -> pd.DataFrame:
    """The workloads that both sides finished. The other side's columns end in ``_theirs``."""
    ours, theirs = (
        rows[(rows.setup == s) & (rows.status == "ok")] for s in (duel.setup, duel.against)
    )
    both = ours.merge(theirs, on=WORKLOAD, suffixes=("", "_theirs"))
    ends = {end: both[f"{duel.column}_{end}"] for end in ("low", "high")}
    return both.assign(ratio=both[duel.column], tokens=both.batch * both.seq_len, **ends)


def counted(cells: pd.DataFrame) -> pd.DataFrame:
    """The paired cells if there are any; otherwise all, whose mean then has no interval."""
    return cells.dropna(subset="low") if cells.low.count() else cells


def estimates(cells: pd.DataFrame) -> list[Estimate]:
    return [
        Estimate(c.ratio, c.low, c.high) if pd.notna(c.low) else Estimate(c.ratio)
        for c in cells.itertuples()
    ]


def overall(cells: pd.DataFrame) -> Estimate:
    heats = counted(cells).groupby("model")
    return overall_speedup([estimates(heat) for _, heat in heats])


def by_time(cells: pd.DataFrame) -> Estimate:
    """The 2019 study's measure, a ratio of summed times. Its ends take every cell at its own."""
    cells = counted(cells)
    theirs = cells.latency_mean_ms_theirs
    ends = (cells[end] for end in ("ratio", "low", "high"))
    return Estimate(*(theirs.sum() / (theirs / end).sum(skipna=False) for end in ends))


def with_interval(ratio: Estimate) -> str:
    ends = f"{ratio.low:.2f} to {ratio.high:.2f}" if pd.notna(ratio.low) else "unpaired"
    return f"{ratio.value:.2f} ({ends})"


def said(cells: pd.DataFrame) -> str:
    """The figures of cells from one machine, since only there do seconds add up."""
    ours, theirs = cells.latency_mean_ms.mean(), cells.latency_mean_ms_theirs.mean()
    memory = cells.peak_memory_mb / cells.peak_memory_mb_theirs
    verdicts = Counter(verdict(estimate, Measure().margin) for estimate in estimates(cells))
    parts = [
        with_interval(overall(cells)),
        f"{len(cells)} cells, {cells.low.count()} paired",
        f"from {cells.ratio.min():.2f} to {cells.ratio.max():.2f}",
        f"{verdicts['faster']} faster, {verdicts['slower']} slower",
        f"memory {memory.median():.2f} ({memory.min():.2f} to {memory.max():.2f})",
        f"means {ours / 1000:.3g} s against {theirs / 1000:.3g} s",
        f"by time {with_interval(by_time(cells))}",
    ]
    return "; ".join(parts)


def by_size(cells: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    parts = {
        f"up to {SMALL} tokens": cells[cells.tokens <= SMALL],
        f"from {LARGE} tokens": cells[cells.tokens >= LARGE],
    }
    return [(name, part) for name, part in parts.items() if len(part)]


def print_group(name: str, cells: pd.DataFrame) -> None:
    print(f"{name}: {said(cells)}")
    for size, part in by_size(cells):
        print(f"      {size}: {with_interval(overall(part))}")


def print_figures(rows: pd.DataFrame) -> None:
    print(rows.groupby(["run", "status"]).size().to_string())
    print("contended:", rows.contended.eq(True).sum())
    timed = rows[rows.run != "memory"]
    for duel in DUELS:
        for (run, machine), cells in pairs(timed, duel).groupby(["run", "machine"]):
            print_group(f"\n{duel.title}, run {run}, {machine}", cells)
            for model, own in cells.groupby("model"):
                print_group(f"    {model}", own)
    eager = timed[(timed.setup == "torch-eager") & (timed.status == "ok")]
    for run, cells in eager.assign(tokens=eager.batch * eager.seq_len).groupby(["run", "machine"]):
        for name, part in by_size(cells):
            share = part.latency_mean_ms.sum() / cells.latency_mean_ms.sum()
            print(f"{run}, {name}: {len(part)} of {len(cells)} cells, {share:.1%} of the time")
    memory = ["model", "setup", "status", "peak_memory_mb", "latency_median_ms", "reason"]
    print(rows[rows.run == "memory"][memory].to_string(index=False))


def draw_line(axes: Axes, cells: pd.DataFrame, place: int, machine: str, colour: str) -> None:
    mean, sizes = overall(cells), cells.tokens**0.5 * 1.2 + 4
    axes.scatter(cells.ratio, [place] * len(cells), sizes, colour, alpha=0.35, linewidths=0)
    reach = [[mean.value - mean.low], [mean.high - mean.value]] if mean.low else None
    axes.errorbar(mean.value, place, xerr=reach, fmt="D", color=colour, ms=4, label=machine)


def draw(rows: pd.DataFrame) -> None:
    rows = rows[rows.run != "memory"]
    rows = rows.assign(line=rows.model.mask(rows.run == "shapes", rows.model + ", 24 shapes"))
    lines = sorted(set(zip(rows.machine, rows.line, strict=True)))
    colours = dict(zip(sorted(set(rows.machine)), cycle(COLOURS)))
    figure = Figure(figsize=(10, 1.5 + 0.32 * len(lines)), layout="constrained")
    for axes, duel in zip(figure.subplots(1, 3, sharex=True, sharey=True), DUELS, strict=True):
        axes.axvline(1, color="#888888", linewidth=0.8)
        axes.axvline(duel.in_2019, color="black", linestyle="--", lw=1, label="the 2019 study")
        for (machine, line), cells in pairs(rows, duel).groupby(["machine", "line"]):
            draw_line(axes, cells, lines.index((machine, line)), machine, colours[machine])
        for place in range(0, len(lines), 2):
            axes.axhspan(place - 0.5, place + 0.5, color="#F3F3F3", zorder=0)
        axes.set(title=duel.title, xscale="log", xlabel="speed-up")
        axes.set_xticks([0.5, 0.7, 1, 1.4, 2], ["0.5", "0.7", "1", "1.4", "2"])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_yticks(range(len(lines)), [line for _, line in lines])
    axes.set_ylim(len(lines) - 0.5, -0.5)
    legend = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(CSV.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    print_figures(study := pd.read_csv(CSV))
    draw(study)
