"""Which setup to use, and by how much it wins."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.core.cells import grouped
from duelbench.core.results import Estimate, Result
from duelbench.report.content import digits, quality, tune_races, wording
from duelbench.report.content.outcome import Outcome, outcomes_of
from duelbench.report.content.sections import in_order, sections_of
from duelbench.stats import drift
from duelbench.stats.overall import overall_speedup


@dataclass(frozen=True)
class Overall:
    """One setup against its baseline, over the workloads that both finished."""

    label: str
    baseline: str
    workloads: int
    left_out: dict[str, int]
    speedup: Estimate | None = None
    margin: float = 0
    is_paired: bool = False
    #: The 2019 study's measure. Large shapes dominate it.
    mean_s: float | None = None
    baseline_mean_s: float | None = None
    output_error: float | None = None
    basis: str = ""
    #: The agreement of the setup and of the baseline, each only if it is lossy.
    marks: tuple[str, str] = ("", "")

    @property
    def marked(self) -> list[str]:
        return list(map(quality.with_mark, (self.label, self.baseline), self.marks))

    @property
    def paired_speedup(self) -> Estimate | None:
        return self.speedup if self.is_paired else None

    @property
    def why_left_out(self) -> str:
        return ", ".join(f"{number} {why}" for why, number in self.left_out.items())


def overalls(results: Sequence[Result]) -> list[Overall]:
    baselines = {r.race: r for r in results if r.label == r.baseline}
    rivals = [result for result in in_order(results) if result.label != result.baseline]
    pairs = grouped(rivals, lambda result: (result.label, result.baseline))
    return [_overall(*names, members, baselines) for names, members in pairs.items()]


def _overall(
    label: str, baseline: str, members: list[Result], baselines: dict[tuple[str, str], Result]
) -> Overall:
    any_interval = any(result.speedup and result.speedup.low is not None for result in members)
    left_out: Counter[str] = Counter()
    used: list[tuple[Result, Estimate]] = []
    for result in members:
        theirs, estimate = baselines.get(result.race), result.speedup
        if result.status != "ok":
            left_out[result.status] += 1
        elif estimate is None:
            left_out[f"baseline {theirs.status if theirs else 'failed'}"] += 1
        elif any_interval and estimate.low is None:
            left_out["without an interval" if result.paired else wording.NOT_COMPARED] += 1
        else:
            used.append((result, estimate))
    if not used:
        return Overall(label, baseline, 0, dict(left_out))
    heats = grouped(used, lambda pair: _heat_key(pair[0])).values()
    speedup = overall_speedup([[estimate for _, estimate in heat] for heat in heats])
    # A reference is checked against nothing, and its 0 would read as agreeing with the baseline.
    checked = (result for result, _ in used if not result.is_reference)
    their_cells = [baselines.get(result.race) for result, _ in used]
    errors = [result.output_error for result in checked if result.output_error is not None]
    return Overall(
        label,
        baseline,
        len(used),
        dict(left_out),
        speedup,
        max(result.margin for result, _ in used),
        all(result.paired for result, _ in used),
        _mean_s([result for result, _ in used]),
        _mean_s(their_cells),
        max(errors, default=None),
        members[0].speedup_basis,
        (quality.mark_of(*members), quality.mark_of(*filter(None, their_cells))),
    )


def _heat_key(result: Result) -> tuple[str, ...]:
    return result.sweep, result.model, result.task


def _mean_s(results: Sequence[Result | None]) -> float | None:
    if not all(results):  # a filter left some baselines out
        return None
    return statistics.fmean(r.timed.latency_mean_ms for r in results if r) / 1000


def sentences(results: Sequence[Result]) -> list[str]:
    """A few, in plain words."""
    if not (finished := [result for result in results if result.status == "ok"]):
        return [f"Nothing was measured: {tally(results)}."]
    if tune_races.is_of_a_tune(results):
        return _of_a_tune(results, finished)
    outcomes = list(outcomes_of(finished).values())
    if compared := [overall for overall in overalls(results) if overall.speedup]:
        best = max(compared, key=lambda overall: overall.speedup.value if overall.speedup else 0)
        is_busy = any(result.contended for result in finished)
        role = "the best challenger" if len(compared) > 1 else ""
        found = [_comparison(best, role, is_busy), _winners(finished, outcomes)]
    else:
        found = [_latency_range(finished)]
    if len(sections_of(results)) == 1:  # the tokens of two models are not the same work
        found.append(_best_throughput(finished))
    found.append(_drift(finished))
    findings = [pair for outcome in outcomes for pair in outcome.unbeaten] + [
        (wording.finding(wording.paired_speedup(result), result.margin), result)
        for result in filter(wording.is_challenger, finished)
    ]
    return [*filter(None, found), *wording.cures(findings)]


def _of_a_tune(results: Sequence[Result], finished: Sequence[Result]) -> list[str]:
    """Name no winner, and give the speed of the pick alone."""
    picked = {result.label for result in finished if tune_races.is_picked(result)}
    is_busy = any(result.contended for result in finished)
    speeds = [
        _comparison(overall, "the pick", is_busy)
        for overall in overalls(results)
        if overall.label in picked and overall.speedup
    ]
    said = [*speeds, *tune_races.outcomes_in_words(finished)] or [_latency_range(finished)]
    return [*said, *filter(None, [_drift(finished)])]


def _drift(finished: Sequence[Result]) -> str:
    """A speed-up that drifts is another matter, and its cell has a warning."""
    if (most := max(abs(result.latency_drift or 0) for result in finished)) <= drift.NOTABLE:
        return ""
    cancelled = " Taking turns keeps shared drift out of the speed-ups."
    told = f"The milliseconds are rough: they drifted by up to {most:.0%} during timing."
    return told + cancelled * any(result.paired for result in finished)


def tally(results: Sequence[Result]) -> str:
    counts = Counter(result.status for result in results)
    return ", ".join(f"{number} {status}" for status, number in counts.most_common())


def _latency_range(finished: Sequence[Result]) -> str:
    medians = [result.timed.latency_median_ms for result in finished]
    span = " to ".join(dict.fromkeys(map(digits.significant, (min(medians), max(medians)))))
    mark = quality.mark_of(*finished)
    return f"A call takes {span} ms (median){f', with {mark}' * bool(mark)}."


def _best_throughput(finished: Sequence[Result]) -> str:
    best = max(finished, key=lambda result: result.timed.throughput)
    if items := best.timed.items_per_s:
        rate = f"{digits.significant(items)} items/s"
    else:
        rate = f"{digits.significant(best.timed.throughput, 2)} tokens/s (median)"
    where = f"{best.series} at batch {best.batch}"
    where += f" and length {best.seq_len}" if best.seq_len else ""
    if factor := best.timed.real_time_factor:
        where += f" (real-time factor {digits.significant(factor)})"
    if mark := quality.mark_of(best):
        where += f", with {mark}"
    return f"The best throughput is {rate}, from {where}."


_CLAIMS = {
    "faster": "{who} is {factor} faster than {baseline}",
    "slower": "{who} is {factor} slower than {baseline}",
    wording.TIE: "{who} is as fast as {baseline}",
    wording.CLOSE: "{who} against {baseline} is too close to call",
    wording.PROBABLY_FASTER: "{who} is probably faster than {baseline}, by about {factor}",
    wording.PROBABLY_SLOWER: "{who} is probably slower than {baseline}, by about {factor}",
    wording.UNCLEAR: "It is unclear whether {who} is faster than {baseline}",
    wording.NOT_COMPARED: "{who} was not compared with {baseline}; timed apart, it was {gap}",
}


def _comparison(overall: Overall, role: str, is_busy: bool) -> str:
    speedup = overall.speedup
    assert speedup is not None
    factor, (label, baseline) = digits.factor(speedup), overall.marked
    claim = _CLAIMS[wording.finding(overall.paired_speedup, overall.margin)].format(
        who=f"{label}, {role}," if role else label,
        baseline=baseline,
        factor=factor,
        gap=f"{factor} {'faster' if speedup.value >= 1 else 'slower'}",
    )
    details = [
        f"median {overall.basis or 'times'} over {digits.count(overall.workloads, 'workload')}",
        "95% interval " * (speedup.low is not None) + digits.interval(speedup),
        *([f"left out: {overall.why_left_out}"] if overall.left_out else []),
        *(["the machine was busy"] if is_busy else []),
    ]
    return f"{claim} ({'; '.join(details)})."


def _winners(finished: Sequence[Result], outcomes: Sequence[Outcome]) -> str:
    contested = [
        (one, quality.marked(one.leader.label, finished))
        for one in outcomes
        if one.leader and one.is_contested
    ]
    if not contested or (len(contested) < 2 and len({result.label for result in finished}) < 3):
        return ""
    verbs = {"winner": "wins", wording.PROBABLY_FASTER: "probably wins"}
    if len(contested) == 1:
        outcome, label = contested[0]
        if outcome.kind in verbs:
            return f"{label} {verbs[outcome.kind]}."
        return f"No setup beats all the others. {label} leads: {'; '.join(outcome.doubts)}."
    parts = []
    for kind, verb in verbs.items():
        wins = Counter(label for outcome, label in contested if outcome.kind == kind)
        parts += [f"{label} {verb} {number}" for label, number in wins.most_common()]
    for kind, number in Counter(one.kind for one, _ in contested if one.kind not in verbs).items():
        word = "tied" if kind == wording.TIE else kind
        parts.append(f"{number} {'is' if number == 1 else 'are'} {word}")
    races = digits.count(len(contested), "race" if finished[0].across else "workload")
    return f"Of {races}, {', '.join(parts)}."
