"""The table of cells under a rate, or with several instances, and the sentence that sums it up."""

from collections.abc import Sequence

from duelbench.core.results import Result, Timing
from duelbench.report.content import digits, quality
from duelbench.report.content.listing import Listing, with_asides
from duelbench.report.content.sections import Section, shape_of

_NOTE_ON_REQUESTS = (
    "Each request is timed from its scheduled arrival to its answer{}. The network is left out. "
    "Times for a call elsewhere leave the waiting out. 'Late' is the p99 of how late a free "
    "worker woke, which is included."
)


def listing_of(section: Section) -> Listing | None:
    """Return the section's table, or None if one process made each of its calls in turn."""
    results = [result for row in section.grid.values() for result in row.values()]
    if served := [result for result in results if result.capacity_per_s]:
        return _listing_of_requests(served)
    if any(result.instances > 1 for result in results):
        return _listing_of_instances([result for result in results if result.timing], section)
    return None


def _listing_of_requests(results: Sequence[Result]) -> Listing:
    with_what = ", with preprocessing" if "data" in results[0].params else ""
    return Listing(
        name="load",
        title=f"At {results[0].rate:g} requests a second",
        header=("batch x len", "setup", "p50 ms", "p99 ms", "busy", "late ms", "most/s"),
        rows=[[*_names_of(result), *_figures_of_requests(result)] for result in results],
        notes=[_NOTE_ON_REQUESTS.format(with_what)],
        setup_column=1,
    )


def _names_of(result: Result) -> list[str]:
    return [str(shape_of(result)), with_asides(result.series, *quality.marks_of(result))]


def _figures_of_requests(result: Result) -> list[str]:
    most_per_s = digits.if_known(result.capacity_per_s)
    timing = result.timing
    if not timing:
        return ["-", result.status, "-", "-", most_per_s]
    return [
        digits.if_known(timing.response_p50_ms),
        _p99_of(timing),
        f"{timing.utilisation:.0%}",
        digits.significant(timing.lateness_p99_ms or 0, 2),
        most_per_s,
    ]


def _p99_of(timing: Timing) -> str:
    if not timing.response_p99_ms:
        return with_asides("needs", f"{timing.requests_for_p99:,.0f} requests")
    return with_asides(digits.significant(timing.response_p99_ms), f"({_interval_of(timing)})")


def _interval_of(timing: Timing) -> str:
    low, high = map(digits.if_known, (timing.response_p99_low_ms, timing.response_p99_high_ms))
    return f"{low} to {high}"


def _listing_of_instances(results: Sequence[Result], section: Section) -> Listing:
    return Listing(
        name="instances",
        title="All instances together",
        header=("batch x len", "setup", "instances x threads", section.throughput_unit, "peak MB"),
        rows=[
            [
                *_names_of(result),
                f"{result.instances} x {result.params['threads']}",
                digits.significant(result.timed.throughput),
                digits.if_known(result.memory_mb),
            ]
            for result in results
        ],
        notes=["Speeds and verdicts go by wall time. A time for a call is that of one instance."],
        setup_column=1,
    )


def summary_of(results: Sequence[Result]) -> str:
    """Name the lowest p99 among the cells of one rate, and the setups that have none."""
    sentences = []
    with_a_p99 = [result for result in results if result.timing and result.timing.response_p99_ms]
    if with_a_p99:
        best = min(with_a_p99, key=lambda result: result.timed.response_p99_ms or 0)
        p99 = f"{digits.if_known(best.timed.response_p99_ms)} ms ({_interval_of(best.timed)})"
        who = quality.marked(best.label, results)
        sentences.append(
            f"The lowest known p99 at {best.rate:g} requests a second is {p99}, from {who}."
        )
    unknown = [one.label for one in results if one.timing and not one.timing.response_p99_ms]
    if unknown:
        sentences.append(f"Too few requests for a p99: {', '.join(dict.fromkeys(unknown))}.")
    if overloaded := [result.label for result in results if result.status == "overloaded"]:
        sentences.append(f"Overloaded: {', '.join(dict.fromkeys(overloaded))}.")
    return " ".join(sentences)
