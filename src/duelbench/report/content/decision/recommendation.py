"""A decision in plain words, the same in the terminal, the report and the handed-over folder."""

from collections.abc import Iterator, Sequence

from duelbench.core.cells import grouped
from duelbench.core.decision import BASELINE, CONFIRMED, REJECTED, SEARCHED, Candidate, Decision
from duelbench.core.results import nats_of, percent_of
from duelbench.core.wording import threads_in_words
from duelbench.report.content import digits, likeness
from duelbench.report.content.decision import capacity
from duelbench.report.content.listing import Listing

#: Half of the last digit of a speed. Widened by it, an interval's ends are rounded outwards.
_HALF_A_DIGIT = 0.005
#: Of the candidates that were left out for one cause. ``decision.json`` has them all.
_MOST_NAMED = 4


def sentences(decision: Decision) -> list[str]:
    """Return the headline, the pick's figures, and how it stands among the other setups."""
    lines = [headline(decision)]
    if decision.pick:
        lines += figures_in_words(decision.pick)
    if on_the_others := runner_up(decision):
        lines.append(on_the_others)
    if on_the_open := still_open(decision):
        lines.append(on_the_open)
    return lines


def headline(decision: Decision) -> str:
    """Say what to deploy, or why there is nothing."""
    if decision.undecided:
        return f"No recommendation: {decision.undecided}"
    pick = decision.pick
    if not pick:
        nearest = next((other for other in decision.others if other.stage == CONFIRMED), None)
        if not nearest:
            return "Nothing fits, since no setup could be measured."
        verdict = "Nothing fits"
        if nearest.capacity and nearest.capacity.is_too_slow:
            verdict += ", and no number of machines helps"
        return f"{verdict}. The nearest miss is {nearest.name}: {nearest.why}."
    how = f"with {threads_in_words(pick.threads, pick.instances)}, batch {pick.batch}"
    if pick.padding:
        how += f" and padding={pick.padding}"
    if pick.is_baseline:
        return f"Keep what you have: {BASELINE}, {how}."
    return f"Deploy {pick.in_words or pick.setup}, {how}."


def figures(candidate: Candidate) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each of a candidate's figures.

    Intervals are of 95%. That of memory is an allowance, and that of a lossy setup's agreement is
    wider, since it shares one risk with all the others of its tune.
    """
    if candidate.keys and not candidate.is_baseline:
        yield "Keys", candidate.keys
    yield from capacity.figures(candidate)
    if not candidate.is_baseline:
        speed = speed_of(candidate)
        yield "Speed", f"{speed}, at the same batch" if candidate.batch > 1 else speed
    if candidate.why_faster:
        yield "Why", candidate.why_faster.removesuffix(".")
    yield "A call", _call(candidate)
    if candidate.first_token_ms:
        yield "Tokens", _tokens(candidate)
    yield "p95", _p95(candidate)
    if candidate.kl_divergence is not None and not candidate.is_baseline:
        yield "KL", f"{likeness.of_kl(candidate)} nats for a token"
    yield "Agreement", _agreement(candidate)
    if candidate.recut_rows:
        yield "Cut rows", likeness.of_the_cut(candidate)
    if candidate.accuracy is not None:
        yield "Accuracy", _accuracy(candidate)
    yield "Memory", _memory(candidate)
    yield "Size", f"{digits.if_known(candidate.model_size_mb)} MB"
    if candidate.cost_per_hour is not None:
        yield "Cost", capacity.cost_of(candidate)
    elif candidate.cost_per_million is not None:
        yield "Cost", _cost(candidate)


def figures_in_words(candidate: Candidate) -> list[str]:
    """Return a sentence for each of a candidate's figures."""
    return [f"{name}: {text}." for name, text in figures(candidate)]


def speed_of(candidate: Candidate) -> str:
    """Say how fast a candidate is against the baseline."""
    speed = candidate.speed
    if not speed:
        return f"not compared with {BASELINE}"
    if speed.low is None or speed.high is None:
        return f"about {speed.value:.2g}x the speed of {BASELINE}, with no interval"
    interval = f"{speed.low - _HALF_A_DIGIT:.2f} to {speed.high + _HALF_A_DIGIT:.2f}"
    return f"{speed.value:.2f}x the speed of {BASELINE} ({interval})"


def _call(candidate: Candidate) -> str:
    text = f"median {digits.if_known(candidate.latency_median_ms)} ms"
    if not candidate.first_token_ms:
        text += f", {digits.if_known(candidate.items_per_s)} items/s"
    if candidate.timed_rows:
        text += f", on {digits.count(candidate.timed_rows, 'different row')}"
    if candidate.preprocess_ms:
        text += f"; preprocessing adds {digits.significant(candidate.preprocess_ms, 2)} ms"
    return text


def _tokens(candidate: Candidate) -> str:
    first = f"the first after {digits.if_known(candidate.first_token_ms)} ms"
    text = digits.with_interval(first, candidate.first_token_low_ms, candidate.first_token_high_ms)
    if candidate.later_tokens_per_s:
        text += f", and then {digits.significant(candidate.later_tokens_per_s)} a second"
    return text


def _p95(candidate: Candidate) -> str:
    if not candidate.latency_p95_ms:
        return "not measured: the time allowed too few calls"
    p95 = f"{digits.significant(candidate.latency_p95_ms)} ms"
    return digits.with_interval(p95, candidate.latency_p95_low_ms, candidate.latency_p95_high_ms)


def _agreement(candidate: Candidate) -> str:
    if candidate.is_baseline:
        return "it is the reference"
    low = candidate.agreement_low
    high = candidate.agreement_high
    if candidate.agreement is None or low is None or high is None:
        within_rounding = "its outputs are PyTorch's within rounding"
        return f"lossless: {within_rounding}" if candidate.lossless else within_rounding
    share = likeness.share_of(candidate.agreement, low, high, decimals=2)
    text = (
        f"{share}, as the {candidate.agreement_measure}, on {candidate.agreement_rows:,} rows "
        "that calibration did not see"
    )
    if neighbours := likeness.of_neighbours(candidate):
        text += f"; it keeps {neighbours}"
    if candidate.lossless:
        text += "; it is lossless"
    return text


def _accuracy(candidate: Candidate) -> str:
    text = f"{candidate.accuracy:.2%}"
    if candidate.accuracy_change is not None:
        text += f", {candidate.accuracy_change * 100:+.2f} points against {BASELINE}"
    return text


def _memory(candidate: Candidate) -> str:
    if not candidate.peak_memory_mb:
        return "not measured"
    peak = digits.with_interval(
        f"{digits.significant(candidate.peak_memory_mb)} MB",
        candidate.peak_memory_low_mb,
        candidate.peak_memory_high_mb,
    )
    return f"{peak} at the peak"


def _cost(candidate: Candidate) -> str:
    cost = digits.with_interval(
        f"{digits.if_known(candidate.cost_per_million)} {candidate.currency or 'in your currency'}",
        candidate.cost_per_million_low,
        candidate.cost_per_million_high,
    )
    if candidate.hours_per_million is None:
        return f"{cost} for a million items, with preprocessing"
    hours = digits.significant(candidate.hours_per_million)
    return f"{cost} for a million items, which take {hours} hours with preprocessing"


def runner_up(decision: Decision) -> str:
    """Say how the answer stands among the other setups."""
    lines = []
    second = decision.others[0] if decision.others else None
    if decision.pick and second and second.stage == CONFIRMED:
        speed = "" if second.is_baseline else f", at {speed_of(second)}"
        fate = "was rejected" if second.rejected else "lost"
        lines.append(f"The runner-up is {second.name}{speed}. It {fate} because {second.why}.")
    if caveat := _caveat(decision):
        lines.append(caveat)
    return " ".join(lines)


def _caveat(decision: Decision) -> str:
    """Qualify "keep what you have" and "nothing fits", which speak of all the other setups."""
    if decision.undecided or (decision.pick and not decision.pick.is_baseline):
        return ""
    baselines = {candidate.setup for candidate in decision.candidates if candidate.is_baseline}
    others = [candidate for candidate in decision.others if candidate.setup not in baselines]
    if not others:
        return f"Only {BASELINE} competed, so this says nothing of other setups."
    if untimed := [one for one in others if not one.stage and not one.hoped_speedup]:
        return (
            f"{len(untimed)} of the {len(others)} other setups could not be measured, "
            "and may be better."
        )
    return ""


def still_open(decision: Decision) -> str:
    """Say what the time did not suffice for, how much it might gain, and how to go on."""
    still = [candidate for candidate in decision.others if candidate.is_open]
    sentences = _on_open_candidates(still, decision.pick)
    of_the_pick = decision.pick.capacity if decision.pick else None
    if of_the_pick and not of_the_pick.confirming_load:
        sentences.append("No rate has been confirmed under real load yet.")
    if sentences and decision.minutes_to_settle:
        minutes = digits.count(round(decision.minutes_to_settle), "more minute")
        command = f": {decision.resume_command}" if decision.resume_command else "."
        sentences.append(f"About {minutes} would settle it{command}")
    return " ".join(sentences)


def _on_open_candidates(still: Sequence[Candidate], pick: Candidate | None) -> list[str]:
    if not still:
        return []
    first = max(still, key=lambda one: one.speedup or one.hoped_speedup or 0)
    more = f", and {digits.count(len(still) - 1, 'other')}" if len(still) > 1 else ""
    sentences = [f"Still open: {first.name}{more}."]
    if pick and pick.speedup:
        lead = (first.speedup or first.hoped_speedup or 0) / pick.speedup
        basis = "It was timed at" if first.speedup else "By a hopeful guess, it may have"
        yet_to_gain = (
            ", before it has as many instances" if first.instances < pick.instances else ""
        )
        sentences.append(f"{basis} about {lead:.1f}x the speed of the pick{yet_to_gain}.")
    return sentences


def others_of(decision: Decision) -> Listing:
    """Return the table of the candidates other than the pick.

    Those that are out without ever being timed have no row, and share a note for each cause.
    """
    listed = [one for one in decision.others if one.stage or one.is_open]
    untimed = [one for one in decision.others if not (one.stage or one.is_open)]
    notes = []
    if any(candidate.stage == SEARCHED for candidate in listed):
        notes.append("Speeds with 'about' rest on a short race, and were not measured again.")
    for why, alike in grouped(untimed, lambda candidate: candidate.why).items():
        notes.append(f"Left out ({why}): {_names_of(alike)}.")
    return Listing(
        name="others",
        title="Why the others lost" if decision.pick else "What became of each setup",
        header=("setup", "why", "speed", "KL" if decision.wishes.max_kl else "agreement"),
        rows=[[one.name, _why(one), _short_speed(one), _short_agreement(one)] for one in listed],
        notes=notes,
        setup_column=0,
    )


def _names_of(candidates: Sequence[Candidate]) -> str:
    """Name the first few candidates. A name may hold commas, so semicolons part them."""
    names = "; ".join(candidate.name for candidate in candidates[:_MOST_NAMED])
    unnamed = len(candidates) - _MOST_NAMED
    return f"{names}; and {digits.count(unnamed, 'other')}" if unnamed > 0 else names


def _why(candidate: Candidate) -> str:
    if candidate.is_open:
        return f"open: {candidate.why}"
    return f"{REJECTED}: {candidate.why}" if candidate.rejected else candidate.why


def _short_speed(candidate: Candidate) -> str:
    if not candidate.speedup:
        return "-"
    factor = f"{candidate.speedup:.1f}x"
    return f"about {factor}" if candidate.stage == SEARCHED else factor


def _short_agreement(candidate: Candidate) -> str:
    if candidate.lossless:
        return "lossless"
    if candidate.kl_divergence is not None:
        return nats_of(candidate.kl_divergence)
    return "-" if candidate.agreement is None else f"{percent_of(candidate.agreement, 1)}%"
