"""The tables that only the HTML report has. Each has a fixed set of columns, so it fits a page."""

from collections.abc import Sequence

from duelbench.core.results import Result
from duelbench.report.content import digits, quality, stored_text, wording
from duelbench.report.content.budget_table import how_to_get_a_p95
from duelbench.report.content.listing import Listing, with_asides
from duelbench.report.content.overall import Overall
from duelbench.report.content.payoff import payoff_of
from duelbench.report.content.sections import Section, Shape

_NOTE_ON_OVERALLS = (
    "Speeds compare median times, and are averaged (geometrically) over the workloads that both "
    "setups finished. Output error is the largest against the float32 reference. The means in "
    "seconds are the 2019 study's measure, which the largest shapes dominate."
)


def overall_listing(overalls: Sequence[Overall]) -> Listing:
    return Listing(
        name="overall",
        title="Each setup against the baseline",
        header=(
            "setup",
            "baseline",
            "speed, with 95% interval",
            "workloads",
            "output error",
            "mean s",
            "baseline's mean s",
        ),
        rows=[
            [overall.label, overall.baseline, *_figures_of_overall(overall)] for overall in overalls
        ],
        notes=[_NOTE_ON_OVERALLS],
        text_columns=3,
        setup_column=0,
    )


def _figures_of_overall(overall: Overall) -> list[str]:
    if not overall.speedup:
        return [f"No workload that both finished: {overall.why_left_out}."]
    speedup = overall.paired_speedup
    speed = wording.phrase(speedup, overall.margin)
    if speedup:
        speed += wording.ending_for(overall.basis)
    interval = digits.interval(speedup) if speedup else ""
    baseline_mark = f"baseline: {overall.baseline_mark}" if overall.baseline_mark else ""
    left_out = f"left out: {overall.why_left_out}" if overall.left_out else ""
    return [
        with_asides(speed, interval, overall.mark, baseline_mark),
        with_asides(str(overall.workloads), left_out),
        digits.error(overall.output_error),
        digits.if_known(overall.mean_s),
        digits.if_known(overall.baseline_mean_s),
    ]


def cells_listing(section: Section) -> Listing:
    return Listing(
        name="cells",
        title="Every cell",
        header=(
            "batch x length",
            "setup",
            "against the baseline",
            "mean ± std, ms",
            "median ms",
            "p95 ms",
            section.throughput_unit,
            "peak MB",
            "output error",
        ),
        rows=[
            [str(shape), label, *_figures_of_cell(result)]
            for shape, row in section.grid.items()
            for label, result in row.items()
        ],
        notes=[how_to_get_a_p95(section)] if section.lacks_a_p95 else [],
        text_columns=3,
        setup_column=1,
    )


def _figures_of_cell(result: Result) -> list[str]:
    timing = result.timing
    if not timing:
        reason = stored_text.reason_of(result)
        return [f"{result.status}: {reason}" if reason else result.status]
    speedup = wording.paired_speedup(result)
    interval = digits.interval(speedup) if speedup and wording.is_challenger(result) else ""
    return [
        with_asides(wording.against_baseline(result) or "-", interval, *quality.marks_of(result)),
        digits.mean_and_std(timing),
        digits.significant(timing.latency_median_ms),
        digits.if_known(timing.latency_p95_ms),
        digits.significant(timing.throughput, 2),
        digits.if_known(result.memory_mb),
        "reference" if result.is_reference else digits.error(result.output_error),
    ]


def fits_listing(section: Section) -> Listing:
    """Return the table of the largest shape that each setup ran, and the smallest too large."""
    rows = []
    for label in section.labels:
        finished = section.cells_of(label)
        largest = max(finished, key=_size_of, default=None)
        peak_mb = finished[largest].memory_mb if largest else None
        smallest_oom = min(section.cells_of(label, "oom"), key=_size_of, default=None)
        rows.append(
            [label, str(largest or "none"), digits.if_known(peak_mb), str(smallest_oom or "none")]
        )
    return Listing(
        name="fits",
        title="What fits in memory",
        header=("setup", "largest shape that ran", "its peak MB", "smallest out of memory"),
        rows=rows,
        text_columns=1,
        setup_column=0,
    )


def _size_of(shape: Shape) -> tuple[int, int]:
    """Return a key that orders shapes by their tokens, and then by their length."""
    return shape.batch * (shape.seq_len or 1), shape.seq_len


def payoff_listing(section: Section) -> Listing:
    rows = []
    for shape, row in section.grid.items():
        for label, result in row.items():
            if payoff := payoff_of(result, row.values()):
                on_the_cache = "from a warm cache" if payoff.had_warm_cache else ""
                extra_s = with_asides(digits.significant(payoff.extra_s, 2), on_the_cache)
                rows.append([str(shape), label, payoff.against, extra_s, payoff.calls])
    return Listing(
        name="payoff",
        title="Calls until compiling has paid for itself",
        header=("batch x length", "setup", "against", "extra seconds", "calls"),
        rows=rows,
        text_columns=3,
        setup_column=1,
    )
