"""The table of the best throughput at each length, inside a budget if there is one."""

import math
from collections.abc import Iterator, Sequence

from duelbench.core.results import Result
from duelbench.report.content import digits, quality
from duelbench.report.content.budget import Budget, eligible_by_length
from duelbench.report.content.decision import tune_races
from duelbench.report.content.listing import Listing, with_asides
from duelbench.report.content.outcome import Outcome, outcomes_of
from duelbench.report.content.sections import Section
from duelbench.report.content.wording import Finding
from duelbench.stats.latency import fewest_for
from duelbench.stats.limits import Limit


def listing_of(section: Section, budget: Budget) -> Listing:
    outcomes = outcomes_of(section.results)
    finished = [result for result in section.results if result.timing]
    rows = []
    notes: list[str] = []
    for seq_len, eligible in eligible_by_length(section).items():
        length = str(seq_len or "-")
        if best := budget.best_of(eligible):
            rows.append([length, *_figures_of(best, outcomes[best.race], budget)])
            notes += _notes_on_the_tail(best, eligible, budget)
            continue
        has_run = any(result.seq_len == seq_len for result in finished)
        rows.append([length, "nothing fits" if has_run else "nothing ran"])
        if eligible:
            notes.append(_nearest_miss(eligible, budget))
    if budget.p95_ms and section.lacks_a_p95:
        notes.append(f"A cell without a p95 never meets --max-p95. {how_to_get_a_p95(section)}")
    if any(map(tune_races.is_rejected, finished)):
        notes.append("The setups that tune rejected are left out.")
    header = ("length", "setup", "batch", section.throughput_unit, "median ms", "p95 ms", "peak MB")
    return Listing(
        name="budget",
        title=f"{section.title}: {_title_of(budget)}",
        header=header,
        rows=rows,
        notes=notes,
        setup_column=1,
    )


def how_to_get_a_p95(section: Section) -> str:
    """Say how to get the p95 that a cell lacks."""
    if tune_races.is_of_a_tune(section.results):
        return (
            "A p95 needs more calls. With --max-p95, tune times its finalists until they have one."
        )
    return f"A p95 needs {fewest_for(95)} samples; measure.samples={fewest_for(95)} takes them."


def _title_of(budget: Budget) -> str:
    limits = []
    if budget.latency_ms:
        limits.append(f"{budget.latency_ms:g} ms a call (median)")
    if budget.p95_ms:
        limits.append(f"{budget.p95_ms:g} ms a call (p95)")
    if budget.memory_mb:
        limits.append(f"{budget.memory_mb:,.0f} MB")
    return f"best throughput within {' and '.join(limits)}" if limits else "best throughput"


def _figures_of(best: Result, outcome: Outcome, budget: Budget) -> list[str]:
    timing = best.timed
    caveats = [_doubt_about(best, outcome, budget), quality.mark_of(best)]
    return [
        with_asides(best.series, *(f"({caveat})" for caveat in caveats if caveat)),
        str(best.batch),
        digits.significant(timing.throughput, 2),
        digits.if_known(timing.latency_median_ms),
        digits.if_known(timing.latency_p95_ms),
        digits.if_known(best.memory_mb),
    ]


def _doubt_about(best: Result, outcome: Outcome, budget: Budget) -> str:
    """Say how it stands against the cells of its race that it has not beaten, and that fit too."""
    leader = outcome.leader
    if leader is None:
        return ""
    findings = set()
    for finding, unbeaten in outcome.unbeaten:
        if best in (leader, unbeaten):
            other = leader if best is unbeaten else unbeaten
            if not budget.misses(other):
                findings.add(finding)
    if not findings:
        return ""
    return "tied" if findings <= {Finding.TIE, Finding.CLOSE} else "unproven"


def _nearest_miss(eligible: Sequence[Result], budget: Budget) -> str:
    """Name the cell that is the least far beyond its worst limit, and say what it misses."""

    def distance(result: Result) -> tuple[list[float], float]:
        worst_first = sorted((miss.times_over for miss in budget.misses(result)), reverse=True)
        return worst_first, result.timed.latency_median_ms

    nearest = min(eligible, key=distance)
    misses = ", and whose ".join(miss.text for miss in budget.misses(nearest))
    return f"{_at_length_of(nearest)} the nearest miss is {_name_of(nearest)}, whose {misses}."


def _notes_on_the_tail(best: Result, eligible: Sequence[Result], budget: Budget) -> Iterator[str]:
    """Warn of slow calls that the budget overlooks, or of a better cell that lacks a p95."""
    at_length = _at_length_of(best)
    if budget.p95_ms:
        # A cell whose median misses the limit for the p95 cannot fit, whatever its p95.
        on_the_median = Budget(
            latency_ms=min(budget.p95_ms, budget.latency_ms or math.inf), memory_mb=budget.memory_mb
        )
        without_p95 = [result for result in eligible if not result.timed.latency_p95_ms]
        hopeful = on_the_median.best_of(without_p95)
        if hopeful and hopeful.timed.throughput > best.timed.throughput:
            name = _name_of(hopeful)
            yield f"{at_length} {name} has more throughput and might fit, but has no p95."
    elif budget.latency_ms:
        p95_ms = best.timed.latency_p95_ms
        if p95_ms and not Limit.at_most(budget.latency_ms).allows(p95_ms):
            yield (
                f"{at_length} one call in 20 takes {digits.above(p95_ms, budget.latency_ms)} ms "
                "or more. --max-p95 sets a budget for that."
            )


def _at_length_of(result: Result) -> str:
    return f"At length {result.seq_len}," if result.seq_len else "Here,"


def _name_of(result: Result) -> str:
    return f"{result.series} at batch {result.batch}"
