"""What a decision says of the rates that its finalists hold, and of the machines needed."""

from collections.abc import Iterator

from duelbench.core.capacity import Capacity, Load
from duelbench.core.decision import Candidate, Decision
from duelbench.report.content import digits
from duelbench.report.content.listing import Listing

_NOTE = (
    "Each range comes from replaying measured times through a simulated queue. Its low end holds "
    "in 19 runs of 20, and its high end in one. Only a rate with a measured p99 is confirmed. "
    "The pick's may be from a later run than that in which the setups were compared."
)


def figures(candidate: Candidate) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each figure that only ``--goal capacity`` gives."""
    capacity = candidate.capacity
    if not capacity:
        return
    yield (
        "Capacity",
        f"one machine holds {_bracket_of(capacity)} requests a second within a p99 of "
        f"{capacity.max_p99_ms:g} ms, with preprocessing and without the network; plan with "
        f"{capacity.promised_per_s:g}",
    )
    yield "Real load", _under_load(capacity)
    if candidate.machines:
        yield "Machines", _machines(candidate)


def _bracket_of(capacity: Capacity) -> str:
    return f"{capacity.promised_per_s:g} to {digits.significant(capacity.high_per_s)}"


def outcome_of(load: Load) -> str:
    """Say in a few words what a run under real load showed."""
    if load.is_overloaded:
        return "overloaded"
    if not load.p99_ms:
        return "too few requests for a p99"
    p99 = f"a p99 of {digits.significant(load.p99_ms)} ms"
    return digits.with_interval(p99, load.p99_low_ms, load.p99_high_ms)


def _run_in_words(load: Load) -> str:
    outcome = outcome_of(load)
    return f"{load.requests:,} requests at {load.rate_per_s:g} a second: {outcome}"


def _under_load(capacity: Capacity) -> str:
    if held := capacity.confirming_load:
        return _run_in_words(held)
    latest = f" (the latest run had {_run_in_words(capacity.loads[-1])})" if capacity.loads else ""
    return f"NOT CONFIRMED, so the capacity rests on a simulation alone{latest}"


def _machines(candidate: Candidate) -> str:
    text = (
        f"{candidate.machines:,} for {candidate.wanted_per_s:g} requests a second, if each request "
        "goes to a machine at random and no machine fails"
    )
    if candidate.fewest_machines != candidate.machines:
        text += f"; at the high end, {candidate.fewest_machines:,} would do"
    return text


def cost_of(candidate: Candidate) -> str:
    """Say what the machines cost for an hour, and for a million items."""
    currency = candidate.currency or "in your currency"
    machines = digits.count(candidate.machines or 1, "machine")
    return (
        f"{digits.if_known(candidate.cost_per_hour)} {currency} an hour for {machines}, which is "
        f"{digits.if_known(candidate.cost_per_million)} for a million items"
    )


def listing_of(decision: Decision) -> Listing | None:
    """Return the table of the finalists' capacities, or None under any other goal."""
    rows = [
        [candidate.name, *_figures_in_a_row(candidate, candidate.capacity)]
        for candidate in decision.candidates
        if candidate.capacity
    ]
    if not rows:
        return None
    return Listing(
        name="capacity",
        title=f"What one machine holds within a p99 of {decision.wishes.max_p99_ms:g} ms",
        header=("setup", "under real load", "p99 alone, ms", "requests/s", "machines"),
        rows=rows,
        notes=[_NOTE],
        setup_column=0,
    )


def _figures_in_a_row(candidate: Candidate, capacity: Capacity) -> list[str]:
    load = capacity.confirming_load or next(reversed(capacity.loads), None)
    return [
        f"at {load.rate_per_s:g}: {outcome_of(load)}" if load else "not run",
        digits.significant(capacity.alone_p99_ms),
        "none" if capacity.is_too_slow else _bracket_of(capacity),
        f"{candidate.machines:,}" if candidate.machines else "-",
    ]
