"""Which setup to use, and by how much it wins."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.cells import grouped
from duelbench.report import digits
from duelbench.report.sections import in_order, speedup_of
from duelbench.results import Record
from duelbench.stats.intervals import Estimate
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

    @property
    def why_left_out(self) -> str:
        return ", ".join(f"{number} {why}" for why, number in self.left_out.items())


def workload_key(record: Record) -> tuple[str, str]:
    return record.tags.get("sweep", ""), record.tags["workload_id"]


def overalls(records: Sequence[Record]) -> list[Overall]:
    baselines = {workload_key(r): r for r in records if r.label == r.tags["baseline"]}
    rivals = [record for record in in_order(records) if record.label != record.tags["baseline"]]
    pairs = grouped(rivals, lambda record: (record.label, record.tags["baseline"]))
    return [_overall(*names, members, baselines) for names, members in pairs.items()]


def _overall(
    label: str, baseline: str, members: list[Record], baselines: dict[tuple[str, str], Record]
) -> Overall:
    any_interval = any("speedup_low" in record.metrics for record in members)
    left_out: Counter[str] = Counter()
    used: list[tuple[Record, Estimate]] = []
    for record in members:
        theirs, estimate = baselines.get(workload_key(record)), speedup_of(record)
        if record.status != "ok":
            left_out[record.status] += 1
        elif estimate is None:
            left_out[f"baseline {theirs.status if theirs else 'failed'}"] += 1
        elif any_interval and estimate.low is None:
            left_out["unpaired"] += 1
        else:
            used.append((record, estimate))
    if not used:
        return Overall(label, baseline, 0, dict(left_out))
    heats = grouped(used, lambda pair: _heat_key(pair[0])).values()
    speedup = overall_speedup([[estimate for _, estimate in heat] for heat in heats])
    margin = max(float(record.params["measure.margin"]) for record, _ in used)
    errors = [r.metrics["output_error"] for r, _ in used if "output_error" in r.metrics]
    return Overall(
        label,
        baseline,
        len(used),
        dict(left_out),
        speedup,
        verdict(speedup, margin),
        _mean_s([record for record, _ in used]),
        _mean_s([baselines.get(workload_key(record)) for record, _ in used]),
        max(errors, default=None),
    )


def _heat_key(record: Record) -> tuple[str, ...]:
    return record.tags.get("sweep", ""), record.params["model"], record.params["task"]


def _mean_s(records: Sequence[Record | None]) -> float | None:
    if not all(records):  # a filter left some baselines out
        return None
    return statistics.fmean(r.metrics["latency_mean_ms"] for r in records if r) / 1000


def sentences(records: Sequence[Record]) -> list[str]:
    """One or two, in plain words."""
    finished = [record for record in records if record.status == "ok"]
    if not finished:
        return [f"Nothing was measured: {tally(records)}."]
    compared = [overall for overall in overalls(records) if overall.speedup]
    if not compared:
        return [_latency_range(finished)]
    best = max(compared, key=lambda overall: overall.speedup.value if overall.speedup else 0)
    winners = _winners(finished)
    is_busy = any(record.tags.get("contended") == "true" for record in finished)
    return [_comparison(best, len(compared) > 1, is_busy), *([winners] if winners else [])]


def tally(records: Sequence[Record]) -> str:
    counts = Counter(record.status for record in records)
    return ", ".join(f"{number} {status}" for status, number in counts.most_common())


def _latency_range(finished: Sequence[Record]) -> str:
    medians = [record.metrics["latency_median_ms"] for record in finished]
    span = " to ".join(dict.fromkeys(map(digits.significant, (min(medians), max(medians)))))
    best = max(finished, key=lambda record: record.metrics["tokens_per_s"])
    return (
        f"A call takes {span} ms. The best throughput is "
        f"{digits.significant(best.metrics['tokens_per_s'], 2)} tokens/s, from {best.label} "
        f"at {best.params['batch']} x {best.params['seq_len']}."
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
    claim += " (the machine was busy)" if is_busy else ""
    return (
        f"{claim}: {digits.ratio(overall.speedup)} the speed ({digits.interval(overall.speedup)}) "
        f"over {digits.count(overall.cells, 'cell')}{left_out}."
    )


def _winners(finished: Sequence[Record]) -> str:
    contested = [record for record in finished if record.tags.get("standing") != "alone"]
    total = len({workload_key(record) for record in contested})
    wins = Counter(r.label for r in contested if r.tags.get("standing") == "winner")
    ties = len({workload_key(r) for r in contested if r.tags.get("standing") == "tie"})
    if total < 2 and len({record.label for record in finished}) < 3:
        return ""
    if total == 1:
        return f"{next(iter(wins))} wins." if wins else "No setup beats all the others."
    parts = [f"{label} wins {number}" for label, number in wins.most_common()]
    parts += [f"{ties} {'is' if ties == 1 else 'are'} tied"] if ties else []
    return f"Of {digits.count(total, 'workload')}, {', '.join(parts)}." if parts else ""
