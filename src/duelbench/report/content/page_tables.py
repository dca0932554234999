"""The tables that only the HTML report has. Each has a fixed set of columns, so it fits a page."""

from collections.abc import Sequence

from duelbench.core.results import Result
from duelbench.report.content import digits, quality, wording
from duelbench.report.content.answer import Overall
from duelbench.report.content.budget import p95_needs
from duelbench.report.content.listing import Listing
from duelbench.report.content.payoff import payoff_of
from duelbench.report.content.remarks import reason_of
from duelbench.report.content.sections import Section, Shape

_OVERALL = (
    *("setup", "baseline", "speed, with 95% interval", "workloads", "output error", "mean s"),
    "baseline's mean s",
)
_CELLS = (
    "batch x length",
    "setup",
    "against the baseline",
    "mean ± std, ms",
    "median ms",
    "p95 ms",
)
_ON_OVERALL = (
    "Speeds compare median times, and are averaged (geometrically) over the workloads that both "
    "setups finished. Output error is the largest against the float32 reference. The means in "
    "seconds are the 2019 study's measure, which the largest shapes dominate."
)


def overall_listing(overalls: Sequence[Overall]) -> Listing:
    rows = [
        (one.label, one.baseline, *_overall_figures(one))
        if one.speedup
        else (one.label, one.baseline, f"No workload that both finished: {one.why_left_out}.")
        for one in overalls
    ]
    return Listing("overall", "Each setup against the baseline", _OVERALL, rows, [_ON_OVERALL], 3)


def _overall_figures(overall: Overall) -> tuple[str, ...]:
    speedup = overall.paired_speedup
    said = wording.phrase(speedup, overall.margin)
    per_item = " per item" if overall.basis else ""
    said = f"{said}{per_item}\n{digits.interval(speedup)}" if speedup else said
    own, theirs = overall.marks
    return (
        "\n".join(filter(None, (said, own, theirs and f"baseline: {theirs}"))),
        f"{overall.workloads}" + (f"\nleft out: {overall.why_left_out}" * bool(overall.left_out)),
        digits.error(overall.output_error),
        *map(digits.if_known, (overall.mean_s, overall.baseline_mean_s)),
    )


def cells_listing(section: Section) -> Listing:
    rows = [
        (str(shape), label, *_cell_figures(result))
        for shape, row in section.grid.items()
        for label, result in row.items()
    ]
    lacks_p95 = any(r.timing and not r.timing.latency_p95_ms for r in section.results)
    header = (*_CELLS, section.throughput_unit, "peak MB", "output error")
    return Listing(
        "cells", "Every cell", header, rows, [p95_needs(section)] if lacks_p95 else [], 3
    )


def _cell_figures(result: Result) -> tuple[str, ...]:
    if not (timing := result.timing):
        return (": ".join(filter(None, (result.status, reason_of(result)))),)
    said, speedup = wording.against_baseline(result) or "-", wording.paired_speedup(result)
    tokens = f"\n{digits.token_times(timing)}" if timing.first_token_ms else ""
    ends = digits.interval(speedup) if speedup and wording.is_challenger(result) else ""
    return (
        "\n".join(filter(None, (said, ends, *quality.mark_of(result).split(", ")))),
        digits.mean_and_std(timing),
        digits.significant(timing.latency_median_ms) + tokens,
        digits.if_known(timing.latency_p95_ms),
        digits.significant(timing.throughput, 2),
        digits.if_known(result.memory_mb),
        "reference" if result.is_reference else digits.error(result.output_error),
    )


def _tokens(shape: Shape) -> tuple[int, int]:
    return shape.batch * (shape.seq_len or 1), shape.seq_len


def fits_listing(section: Section) -> Listing:
    rows = []
    for label in section.labels:
        finished = section.finished(label)
        largest = max(finished, key=_tokens, default=None)
        oom = [s for s, row in section.grid.items() if label in row and row[label].status == "oom"]
        memory_mb = finished[largest].memory_mb if largest else None
        smallest = min(oom, key=_tokens, default="none")
        rows.append((label, str(largest or "none"), digits.if_known(memory_mb), str(smallest)))
    header = ("setup", "largest shape that ran", "its peak MB", "smallest out of memory")
    return Listing("fits", "What fits in memory", header, rows, left=1)


def payoff_listing(section: Section) -> Listing:
    rows = []
    for shape, row in section.grid.items():
        for label, result in row.items():
            if payoff := payoff_of(result, row.values()):
                is_warm = "warm" in result.facts.get("compile_cache", "")
                extra = digits.significant(payoff.extra_s, 2) + "\nfrom a warm cache" * is_warm
                rows.append((str(shape), label, payoff.against, extra, payoff.calls))
    header = ("batch x length", "setup", "against", "extra seconds", "calls")
    return Listing("payoff", "Calls until compiling has paid for itself", header, rows, left=3)
