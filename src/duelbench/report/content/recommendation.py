"""A decision in plain words, the same in the terminal, the report and the handed-over folder."""

from collections.abc import Iterator

from duelbench.core.cells import grouped
from duelbench.core.decision import BASELINE, CONFIRMED, REJECTED, SEARCHED, Candidate, Decision
from duelbench.report.content import digits, likeness
from duelbench.report.content.listing import Listing


def headline(decision: Decision) -> str:
    if decision.undecided:
        return f"No recommendation: {decision.undecided}"
    if not (pick := decision.pick):
        nearest = next((one for one in decision.others if one.stage == CONFIRMED), None)
        if not nearest:
            return "Nothing fits, since no setup could be measured."
        return f"Nothing fits. The nearest miss is {nearest.name}: {nearest.why}."
    padding = f" and padding={pick.padding}" if pick.padding else ""
    how = f"with {digits.count(pick.threads, 'thread')}, batch {pick.batch}{padding}"
    if pick.is_baseline:
        return f"Keep what you have: {BASELINE}, {how}."
    return f"Deploy {pick.setup}, {how}."


def _caveat(decision: Decision) -> str:
    """Qualify "keep what you have" and "nothing fits", which speak of all the other setups."""
    if decision.undecided or (decision.pick and not decision.pick.is_baseline):
        return ""
    plain = {one.setup for one in decision.candidates if one.is_baseline}
    rivals = [one for one in decision.others if one.setup not in plain]
    if not rivals:
        return f"Only {BASELINE} competed, so this says nothing of other setups."
    if untimed := [one for one in rivals if not one.stage]:
        return (
            f"{len(untimed)} of the {len(rivals)} other setups could not be measured, "
            "and may be better."
        )
    return ""


def _between(value: float | None, low: float | None, high: float | None, unit: str) -> str:
    ends = f" ({digits.significant(low)} to {digits.significant(high)})" if low and high else ""
    return f"{digits.if_known(value)}{unit}{ends}"


def speed_of(one: Candidate) -> str:
    if not (speed := one.speed):
        return f"not compared with {BASELINE}"
    if speed.low is None or speed.high is None:
        return f"about {speed.value:.2g}x the speed of {BASELINE}, with no interval"
    ends = f"{speed.low - 0.005:.2f} to {speed.high + 0.005:.2f}"
    return f"{speed.value:.2f}x the speed of {BASELINE} ({ends})"


def _agreement(one: Candidate) -> str:
    if one.is_baseline:
        return "it is the reference"
    if one.agreement is None or one.agreement_low is None or one.agreement_high is None:
        within_rounding = "its outputs are PyTorch's within rounding"
        return f"lossless: {within_rounding}" if one.lossless else within_rounding
    share = likeness.share_of(one.agreement, one.agreement_low, one.agreement_high, decimals=2)
    said = f"{share}, as the {one.agreement_measure}"
    said += f", on {one.agreement_rows:,} rows that neither calibration nor the search judged"
    if neighbours := likeness.of_neighbours(one):
        said += f"; it keeps {neighbours}"
    return said + "; it is lossless" * one.lossless


def figures(one: Candidate) -> Iterator[tuple[str, str]]:
    """Each with its name. Intervals are of 95%, but for that of memory, which is an allowance."""
    if not one.is_baseline:
        yield "Speed", speed_of(one) + ", at the same batch" * (one.batch > 1)
    rate = f"{digits.if_known(one.items_per_s)} items/s"
    more = (
        f"; preprocessing adds {digits.significant(one.preprocess_ms, 2)} ms"
        if one.preprocess_ms
        else ""
    )
    yield "A call", f"median {digits.if_known(one.latency_median_ms)} ms, {rate}{more}"
    p95 = _between(one.latency_p95_ms, one.latency_p95_low_ms, one.latency_p95_high_ms, " ms")
    yield "p95", p95 if one.latency_p95_ms else "not measured: the time allowed too few calls"
    yield "Agreement", _agreement(one)
    if one.recut_rows:
        yield "Cut rows", likeness.of_the_cut(one)
    if one.accuracy is not None:
        change = one.accuracy_change
        against = "" if change is None else f", {change * 100:+.2f} points against {BASELINE}"
        yield "Accuracy", f"{one.accuracy:.2%}{against}"
    peak = _between(one.peak_memory_mb, one.peak_memory_low_mb, one.peak_memory_high_mb, " MB")
    yield "Memory", f"{peak} at the peak" if one.peak_memory_mb else "not measured"
    yield "Size", f"{digits.if_known(one.model_size_mb)} MB"
    if one.cost_per_million is not None:
        ends = one.cost_per_million_low, one.cost_per_million_high
        yield (
            "Cost",
            f"{_between(one.cost_per_million, *ends, '')} for a million items, with preprocessing",
        )


def figures_in_words(one: Candidate) -> list[str]:
    return [f"{name}: {text}." for name, text in figures(one)]


def runner_up(decision: Decision) -> str:
    """Say how the answer stands among the other setups."""
    second, said = next(iter(decision.others), None), []
    if decision.pick and second and second.stage == CONFIRMED:
        speed = "" if second.is_baseline else f", at {speed_of(second)}"
        fate = "was rejected" if second.rejected else "lost"
        said.append(f"The runner-up is {second.name}{speed}. It {fate} because {second.why}.")
    return " ".join(filter(None, [*said, _caveat(decision)]))


def sentences(decision: Decision) -> list[str]:
    own = figures_in_words(decision.pick) if decision.pick else []
    return [headline(decision), *own, *filter(None, [runner_up(decision)])]


def others_of(decision: Decision) -> Listing:
    """Those that were never timed share a note for each cause."""
    timed = [one for one in decision.others if one.stage]
    rows = [
        (
            one.name,
            f"{REJECTED}: {one.why}" if one.rejected else one.why,
            f"{'about ' * (one.stage == SEARCHED)}{one.speedup:.1f}x" if one.speedup else "-",
        )
        for one in timed
    ]
    notes = ["Speeds with 'about' rest on the short search, and were not measured again."] * any(
        one.stage == SEARCHED for one in timed
    )
    for why, same in grouped((o for o in decision.others if not o.stage), lambda o: o.why).items():
        notes.append(f"Left out: {', '.join(one.name for one in same)} ({why}).")
    title = "Why the others lost" if decision.pick else "What became of each setup"
    return Listing("others", title, ("setup", "why", "speed"), rows, notes)
