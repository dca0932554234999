"""From a race's samples to its results. Pure, so stored samples give the same answer again."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

from duelbench.core.cells import twin_of
from duelbench.core.declare import params_of
from duelbench.core.keys import Settings
from duelbench.core.results import Estimate, Measurement, Readings, Result, Sample, Timing
from duelbench.stats import drift, latency, paired, passes
from duelbench.stats.paired import Method

#: By the cell's id.
Samples = Mapping[str, Sequence[Sample]]

_PER_ITEM = "time per item"
_DRIFTED = (
    f"The speed-up drifted by over {drift.NOTABLE:.0%} during timing. Raise measure.warmup, or "
    "measure again when the machine is quiet."
)
_NO_BASELINE = "No speed-up: the baseline, {}, did not run. Choose another with baseline=."
_APART = "Measured apart from the baseline, as both did not fit in memory. Free some for a verdict."
_OF_A_COMPARISON = (_APART, _DRIFTED, _NO_BASELINE[:12])


def results_of(race: Sequence[Measurement], settings: Settings) -> list[Result]:
    samples = {one.cell.id: one.samples for one in race}
    results = [_with_twin(_by_itself(one, settings), one, race) for one in race]
    ranked = _ranked([r for r in results if r.timing], _comparable(results, samples))
    results = [ranked.get(result.cell_id, result) for result in results]
    return compared(results, samples, results[0].label)


def _by_itself(measured: Measurement, settings: Settings) -> Result:
    cell, workload = measured.cell, measured.cell.workload
    samples = passes.evened(measured.samples, measured)
    padding = {"padding": workload.padding} if workload.data else {}
    params = params_of(workload, cell.setup, settings, settings.measure)
    result = Result(
        **{field.name: getattr(measured, field.name) for field in fields(Readings)},
        params={**params, **padding, **measured.resolved},
        setup=cell.setup.label,
        cell_id=cell.id,
        workload_id=workload.id,
        position=cell.position,
        rerun_of=cell.rerun_of or "",
        across=",".join(cell.across),
        contender=cell.label if cell.across else "",
        race_id=cell.race_id if cell.across else "",
        speedup_basis=_PER_ITEM if "batch" in cell.across else "",
    )
    if samples:  # a failed cell has those of the sets of processes before its failure
        result = replace(result, process_medians_ms=_rounded(latency.process_medians(samples)))
    if measured.status != "ok":
        return result
    return replace(
        result,
        timing=_timing_of(measured),
        warnings=measured.warnings,
        timed_workers=len({(sample.process, sample.worker) for sample in samples}),
        latency_drift=drift.of_latency(samples),
    )


def _timing_of(measured: Measurement) -> Timing:
    workload = measured.cell.workload
    if measured.timed_rows:
        timing = passes.timing_of(measured.samples, measured, workload)
    else:
        timing = latency.timing_of(measured.samples, workload)
    pass_s = timing.latency_mean_ms * passes.calls_per_pass(measured, workload.batch) / 1000
    audio_s = measured.timed_audio_s
    return replace(timing, real_time_factor=audio_s and pass_s / audio_s)


def compared(race: Sequence[Result], samples: Samples, label: str) -> list[Result]:
    """The results of one race against the baseline of that label, whichever they had before."""
    baseline = next((result for result in race if result.label == label and result.timing), None)
    samples, results = _comparable(race, samples), []
    for result in race:
        kept = (w for w in result.warnings if not w.startswith(_OF_A_COMPARISON))
        result = replace(
            result, baseline=label, speedup=None, process_speedups=None, warnings=tuple(kept)
        )
        results.append(_against(baseline, result, race, samples) if result.timing else result)
    return results


def _comparable(race: Sequence[Result], samples: Samples) -> Samples:
    """Calls on batches of different sizes are compared by what each item costs."""
    found = {r.cell_id: passes.evened(samples[r.cell_id], r) for r in race if r.cell_id in samples}
    for r in race if race[0].speedup_basis == _PER_ITEM else ():
        items = passes.items_per_call(r, r.batch)
        found[r.cell_id] = [s._replace(latency_ms=s.latency_ms / items) for s in found[r.cell_id]]
    return found


def _against(
    baseline: Result | None, result: Result, race: Sequence[Result], samples: Samples
) -> Result:
    if baseline is None:
        warnings = (*result.warnings, _NO_BASELINE.format(result.baseline))
        return replace(result, verdict="unsure", paired=False, warnings=warnings)
    theirs, ours = samples[baseline.cell_id], samples[result.cell_id]
    if result.cell_id == baseline.cell_id:
        rivals = (samples[r.cell_id] for r in race if r.timing and r is not baseline)
        is_paired = any(paired.ratios_by_process(ours, rival) for rival in rivals)
        return replace(result, speedup=Estimate(1.0), verdict="baseline", paired=is_paired)
    ratios = paired.ratios_by_process(theirs, ours).values()
    has_drifted = bool(result.interval_method) and drift.is_in_ratio(theirs, ours)
    return replace(
        result,
        speedup=(estimate := paired.speedup(theirs, ours, Method.of(baseline, result))),
        verdict=paired.verdict(estimate, result.margin),
        paired=bool(ratios),
        process_speedups=_rounded([statistics.median(turns) for turns in ratios]),
        warnings=result.warnings + (_APART,) * (not ratios) + (_DRIFTED,) * has_drifted,
    )


def _with_twin(result: Result, own: Measurement, race: Sequence[Measurement]) -> Result:
    """Against its old side, which need not be the baseline."""
    if not (old := twin_of(own.cell, [other.cell for other in race])):
        return result
    twin = next(other for other in race if other.cell is old)
    are_timed = own.status == twin.status == "ok"
    ours, theirs = (passes.evened(one.samples, one) for one in (own, twin))
    slowdown = paired.speedup(ours, theirs, Method.of(own, twin)) if are_timed else None
    return replace(result, twin=old.id, twin_slowdown=slowdown)


def _ranked(finished: Sequence[Result], samples: Samples) -> dict[str, Result]:
    """``winner`` if faster than every other; else ``tie`` with those it is not faster than."""
    if len(finished) < 2:
        return {result.cell_id: replace(result, standing="alone") for result in finished}
    leader = finished[paired.leader_of([samples[result.cell_id] for result in finished])]
    ranked = {}
    for result in (result for result in finished if result is not leader):
        sides = samples[result.cell_id], samples[leader.cell_id]
        method = Method.of(result, leader)
        lead = paired.speedup(*sides, method)
        among_all = paired.speedup(*sides, method.among(len(finished)))
        ranked[result.cell_id] = replace(
            result,
            standing="behind" if paired.verdict(among_all, result.margin) == "faster" else "tie",
            race_leader=leader.label,
            race_leader_speedup=lead if paired.ratios_by_process(*sides) else None,
        )
    standing = "tie" if any(result.standing == "tie" for result in ranked.values()) else "winner"
    return ranked | {leader.cell_id: replace(leader, standing=standing, race_leader=leader.label)}


def _rounded(values: Sequence[float]) -> list[float]:
    return [float(f"{value:.6g}") for value in values]
