"""The sentences that sum up a report: which setup to use, and by how much it wins."""

from collections import Counter
from collections.abc import Sequence

from duelbench.core.results import Result
from duelbench.report.content import digits, load_table, quality, wording
from duelbench.report.content.decision import tune_races
from duelbench.report.content.outcome import Outcome, outcomes_of
from duelbench.report.content.overall import Overall, overalls_of
from duelbench.report.content.sections import sections_of
from duelbench.report.content.wording import CellFinding, Finding
from duelbench.stats import drift
from duelbench.stats.analysis import RESPONSE_TIME

_CLAIMS = {
    Finding.FASTER: "{who} is {factor} faster than {baseline}",
    Finding.SLOWER: "{who} is {factor} slower than {baseline}",
    Finding.TIE: "{who} is as fast as {baseline}",
    Finding.CLOSE: "{who} against {baseline} is too close to call",
    Finding.PROBABLY_FASTER: "{who} is probably faster than {baseline}, by about {factor}",
    Finding.PROBABLY_SLOWER: "{who} is probably slower than {baseline}, by about {factor}",
    Finding.UNCLEAR: "It is unclear whether {who} is faster than {baseline}",
    Finding.NOT_COMPARED: "{who} was not compared with {baseline}; timed apart, it was {gap}",
}
#: What a leader does, by the obstacle to its winning. With any other, nobody wins.
_VERBS = {None: "wins", Finding.PROBABLY_FASTER: "probably wins"}


def sentences(results: Sequence[Result]) -> list[str]:
    """Sum up the results in a few plain sentences, with the most important one first."""
    finished = [result for result in results if result.status == "ok"]
    if not finished and any(result.status == "overloaded" for result in results):
        return [f"No setup keeps up with its rate: {tally(results)}."]
    if not finished:
        return [f"Nothing was measured: {tally(results)}."]
    overalls = [overall for overall in overalls_of(results) if overall.speedup]
    if tune_races.is_of_a_tune(results):
        return _sentences_of_a_tune(overalls, finished)

    outcomes = list(outcomes_of(finished).values())
    if overalls:
        best = max(overalls, key=lambda overall: overall.speedup.value if overall.speedup else 0)
        role = "the best challenger" if len(overalls) > 1 else ""
        summary = [_comparison(best, role, finished), _winners(outcomes, finished)]
    else:
        summary = [_latency_range(finished)]
    if len(sections_of(results)) == 1:  # the tokens of two models are not the same work
        is_under_a_rate = bool(finished[0].rate)  # which sets the throughput itself
        summary.append(
            load_table.summary_of(results) if is_under_a_rate else _best_throughput(finished)
        )
    summary.append(_drift(finished))
    summary += wording.cures(_findings(outcomes, finished))
    return [sentence for sentence in summary if sentence]


def tally(results: Sequence[Result]) -> str:
    """Count the cells by status: ``6 ok, 2 oom``."""
    counts = Counter(result.status for result in results)
    return ", ".join(f"{number} {status}" for status, number in counts.most_common())


def _sentences_of_a_tune(overalls: Sequence[Overall], finished: Sequence[Result]) -> list[str]:
    """Name no winner, and give the speed of the pick alone."""
    picked = {result.label for result in finished if tune_races.is_picked(result)}
    summary = [
        _comparison(overall, "the pick", finished)
        for overall in overalls
        if overall.label in picked
    ]
    summary += tune_races.outcomes_in_words(finished)
    if not summary:
        summary.append(_latency_range(finished))
    if on_drift := _drift(finished):
        summary.append(on_drift)
    return summary


def _findings(outcomes: Sequence[Outcome], finished: Sequence[Result]) -> list[CellFinding]:
    """Return how leaders stand against unbeaten cells, and how cells stand against baselines."""
    of_leaders = [finding for outcome in outcomes for finding in outcome.unbeaten]
    against_baselines = [
        CellFinding(wording.finding_of(wording.paired_speedup(result), result.margin), result)
        for result in finished
        if wording.is_challenger(result)
    ]
    return of_leaders + against_baselines


def _drift(finished: Sequence[Result]) -> str:
    """Say how far the latencies drifted, if notably.

    A speed-up that drifts is another matter, and its cell has a warning.
    """
    largest = max(abs(result.latency_drift or 0) for result in finished)
    if largest <= drift.NOTABLE:
        return ""
    text = f"The milliseconds are rough: they drifted by up to {largest:.0%} during timing."
    if any(result.paired for result in finished):
        text += " Taking turns keeps shared drift out of the speed-ups."
    return text


def _latency_range(finished: Sequence[Result]) -> str:
    medians_ms = [result.timed.latency_median_ms for result in finished]
    least = digits.significant(min(medians_ms))
    most = digits.significant(max(medians_ms))
    span = least if least == most else f"{least} to {most}"
    text = f"A call takes {span} ms (median)"
    if mark := quality.mark_of(*finished):
        text += f", with {mark}"
    return f"{text}."


def _best_throughput(finished: Sequence[Result]) -> str:
    best = max(finished, key=lambda result: result.timed.throughput)
    timing = best.timed
    if timing.counts_items:
        rate = f"{digits.significant(timing.throughput)} items/s"
    elif best.timed_rows:
        rate = f"{digits.significant(timing.throughput)} tokens/s"
    else:
        rate = f"{digits.significant(timing.throughput, 2)} tokens/s (median)"
    where = f"{best.series} at batch {best.batch}"
    if best.seq_len:
        where += f" and length {best.seq_len}"
    if timing.real_time_factor:
        where += f" (real-time factor {digits.significant(timing.real_time_factor)})"
    if mark := quality.mark_of(best):
        where += f", with {mark}"
    return f"The best throughput is {rate}, from {where}."


def _comparison(overall: Overall, role: str, finished: Sequence[Result]) -> str:
    """Say how one setup compares with its baseline. ``role`` says why it is the one named."""
    speedup = overall.speedup
    assert speedup is not None, "a setup without a speed-up is never named"
    factor = digits.factor(speedup)
    claim = _CLAIMS[wording.finding_of(overall.paired_speedup, overall.margin)].format(
        who=f"{overall.marked_label}, {role}," if role else overall.marked_label,
        baseline=overall.marked_baseline,
        factor=factor,
        gap=f"{factor} {'faster' if speedup.value >= 1 else 'slower'}",
    )
    interval = digits.interval(speedup)
    basis = overall.basis or "times"
    if basis != RESPONSE_TIME:
        basis = f"median {basis}"
    details = [
        f"{basis} over {digits.count(overall.workloads, 'workload')}",
        interval if speedup.low is None else f"95% interval {interval}",
    ]
    if overall.left_out:
        details.append(f"left out: {overall.why_left_out}")
    if any(result.contended for result in finished):
        details.append("the machine was busy")
    return f"{claim} ({'; '.join(details)})."


def _winners(outcomes: Sequence[Outcome], finished: Sequence[Result]) -> str:
    """Say who wins the races. Of one race between two setups, the comparison has said it all."""
    contested = [outcome for outcome in outcomes if outcome.is_contested]
    if len(contested) > 1:
        return _winners_of_many_races(contested, finished)
    if contested and len({result.label for result in finished}) > 2:
        return _winner_of_one_race(contested[0], finished)
    return ""


def _marked_leader(outcome: Outcome, finished: Sequence[Result]) -> str:
    assert outcome.leader, "a contested race has a leader"
    return quality.marked(outcome.leader.label, finished)


def _winner_of_one_race(outcome: Outcome, finished: Sequence[Result]) -> str:
    leader = _marked_leader(outcome, finished)
    if verb := _VERBS.get(outcome.obstacle):
        return f"{leader} {verb}."
    return f"No setup beats all the others. {leader} leads: {'; '.join(outcome.doubts)}."


def _winners_of_many_races(contested: Sequence[Outcome], finished: Sequence[Result]) -> str:
    parts = []
    for obstacle, verb in _VERBS.items():
        leaders = Counter(
            _marked_leader(outcome, finished)
            for outcome in contested
            if outcome.obstacle is obstacle
        )
        parts += [f"{leader} {verb} {number}" for leader, number in leaders.most_common()]
    for obstacle, number in Counter(outcome.obstacle for outcome in contested).items():
        if obstacle and obstacle not in _VERBS:
            state = "tied" if obstacle is Finding.TIE else obstacle.value
            parts.append(f"{number} {'is' if number == 1 else 'are'} {state}")
    races = digits.count(len(contested), "race" if finished[0].across else "workload")
    return f"Of {races}, {', '.join(parts)}."
