"""Which setup to use, and by how much it wins."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.cells import grouped
from duelbench.report import digits
from duelbench.report.sections import in_order
from duelbench.results import Estimate, Result
from duelbench.stats.overall import overall_speedup
from duelbench.stats.paired import verdict


@dataclass(frozen=True)
class Overall:
    """One setup against its baseline, over the cells that both finished."""

    label: str
    baseline: str
    cells: int
    left_out: dict[str, int]
    speedup: Estimate | None = None
    verdict: str = "unsure"
    #: The 2019 study's measure. Large shapes dominate it.
    mean_s: float | None = None
    baseline_mean_s: float | None = None
    output_error: float | None = None
    basis: str = ""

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
            left_out["unpaired"] += 1
        else:
            used.append((result, estimate))
    if not used:
        return Overall(label, baseline, 0, dict(left_out))
    heats = grouped(used, lambda pair: _heat_key(pair[0])).values()
    speedup = overall_speedup([[estimate for _, estimate in heat] for heat in heats])
    margin = max(result.margin for result, _ in used)
    errors = [r.output_error for r, _ in used if r.output_error is not None]
    return Overall(
        label,
        baseline,
        len(used),
        dict(left_out),
        speedup,
        verdict(speedup, margin),
        _mean_s([result for result, _ in used]),
        _mean_s([baselines.get(result.race) for result, _ in used]),
        max(errors, default=None),
        members[0].speedup_basis,
    )


def _heat_key(result: Result) -> tuple[str, ...]:
    return result.sweep, result.model, result.task


def _mean_s(results: Sequence[Result | None]) -> float | None:
    if not all(results):  # a filter left some baselines out
        return None
    return statistics.fmean(r.timed.latency_mean_ms for r in results if r) / 1000


def sentences(results: Sequence[Result]) -> list[str]:
    """One or two, in plain words."""
    finished = [result for result in results if result.status == "ok"]
    if not finished:
        return [f"Nothing was measured: {tally(results)}."]
    compared = [overall for overall in overalls(results) if overall.speedup]
    if not compared:
        return [_latency_range(finished)]
    best = max(compared, key=lambda overall: overall.speedup.value if overall.speedup else 0)
    winners = _winners(finished)
    is_busy = any(result.contended for result in finished)
    return [_comparison(best, len(compared) > 1, is_busy), *([winners] if winners else [])]


def tally(results: Sequence[Result]) -> str:
    counts = Counter(result.status for result in results)
    return ", ".join(f"{number} {status}" for status, number in counts.most_common())


def _latency_range(finished: Sequence[Result]) -> str:
    medians = [result.timed.latency_median_ms for result in finished]
    span = " to ".join(dict.fromkeys(map(digits.significant, (min(medians), max(medians)))))
    best = max(finished, key=lambda result: result.timed.tokens_per_s)
    return (
        f"A call takes {span} ms. The best throughput is "
        f"{digits.significant(best.timed.tokens_per_s, 2)} tokens/s, from {best.label} "
        f"at {best.batch} x {best.seq_len}."
    )


def _comparison(overall: Overall, has_others: bool, is_busy: bool) -> str:
    assert overall.speedup is not None
    who = f"{overall.label}, the best challenger," if has_others else overall.label
    claim = {
        "faster": f"{who} is faster than {overall.baseline}",
        "slower": f"{who} is slower than {overall.baseline}",
        "same": f"{who} is as fast as {overall.baseline}",
        "unsure": f"{who} against {overall.baseline} is too close to call",
    }[overall.verdict]
    left_out = f"; left out: {overall.why_left_out}" if overall.left_out else ""
    claim += f" by {overall.basis}" if overall.basis else ""
    claim += " (the machine was busy)" if is_busy else ""
    return (
        f"{claim}: {digits.ratio(overall.speedup)} the speed ({digits.interval(overall.speedup)}) "
        f"over {digits.count(overall.cells, 'cell')}{left_out}."
    )


def _winners(finished: Sequence[Result]) -> str:
    contested = [result for result in finished if result.standing != "alone"]
    total = len({result.race for result in contested})
    wins = Counter(r.label for r in contested if r.standing == "winner")
    ties = len({r.race for r in contested if r.standing == "tie"})
    if total < 2 and len({result.label for result in finished}) < 3:
        return ""
    if total == 1:
        return f"{next(iter(wins))} wins." if wins else "No setup beats all the others."
    parts = [f"{label} wins {number}" for label, number in wins.most_common()]
    parts += [f"{ties} {'is' if ties == 1 else 'are'} tied"] if ties else []
    races = digits.count(total, "race" if finished[0].across else "workload")
    return f"Of {races}, {', '.join(parts)}." if parts else ""
