"""From a race's samples to its results. Pure, so stored samples give the same answer again."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

from duelbench.core.cells import Cell, twin_of
from duelbench.core.declare import params_of
from duelbench.core.keys import Settings
from duelbench.core.results import Estimate, Measurement, Readings, Result, Sample, Timing
from duelbench.stats import drift, latency, paired, passes, queues, responses, stored_text
from duelbench.stats.standings import with_standings
from duelbench.stats.verdicts import IS_BASELINE, UNSURE, verdict

#: By the cell's id.
Samples = Mapping[str, Sequence[Sample]]

# The values of the tag ``speedup_basis``, which is absent where the time per call is compared.
#: In a race across batch sizes.
_PER_ITEM = "time per item"
#: In a race in which any setup has several instances.
_WALL_PER_ITEM = "wall time per item"
#: In a race under a rate.
RESPONSE_TIME = "mean response time"
_DRIFTED = (
    f"The speed-up drifted by over {drift.NOTABLE:.0%} during timing. Raise measure.warmup, or "
    "measure again when the machine is quiet."
)
_NO_BASELINE = "No speed-up: the baseline, {}, did not run. Choose another with baseline=."
_APART = "Measured apart from the baseline, as both did not fit in memory. Free some for a verdict."


def results_of(race: Sequence[Measurement], settings: Settings) -> list[Result]:
    """Return the results of one race, whose first cell is the baseline."""
    basis = _basis_of([measured.cell for measured in race])
    results = [
        replace(_with_twin(_by_itself(measured, settings), measured, race), speedup_basis=basis)
        for measured in race
    ]
    samples = _comparable(results, {measured.cell.id: measured.samples for measured in race})
    return _with_speedups(with_standings(results, samples), samples, results[0].label)


def compared(race: Sequence[Result], samples: Samples, label: str) -> list[Result]:
    """Return the results of one race against the baseline of that label, whichever they had."""
    results = [_without_speedup(result) for result in race]
    return _with_speedups(results, _comparable(results, samples), label)


def _basis_of(race: Sequence[Cell]) -> str:
    if race[0].workload.rate:
        return RESPONSE_TIME
    if any(cell.setup.instances > 1 for cell in race):
        return _WALL_PER_ITEM
    return _PER_ITEM if "batch" in race[0].across else ""


def _by_itself(measured: Measurement, settings: Settings) -> Result:
    """Return what a cell's measurement says without the other cells of its race."""
    cell = measured.cell
    params = params_of(cell.workload, cell.setup, settings, settings.measure)
    padding = {"padding": cell.workload.padding} if cell.workload.data else {}
    result = Result(
        **{field.name: getattr(measured, field.name) for field in fields(Readings)},
        params={**params, **padding, **measured.resolved},
        setup=cell.setup.label,
        cell_id=cell.id,
        workload_id=cell.workload.id,
        position=cell.position,
        rerun_of=cell.rerun_of or "",
        across=",".join(cell.across),
        contender=cell.label if cell.across else "",
        race_id=cell.race_id if cell.across else "",
    )
    samples = passes.evened(measured.samples, measured)
    if samples:  # a failed cell has those of the sets of processes before its failure
        result = replace(result, process_medians_ms=_rounded(latency.process_medians(samples)))
    if cell.workload.rate and measured.status in ("ok", "overloaded"):
        busy_ms = [sample.busy_ms for sample in measured.samples]
        capacity_per_s = queues.saturation_per_s(busy_ms, cell.setup.instances)
        result = replace(result, capacity_per_s=capacity_per_s)
    if measured.status != "ok":
        return result
    timing = _timing_of(measured)
    return replace(
        result,
        timing=timing,
        warnings=(*measured.warnings, *_on_too_few_requests(timing)),
        timed_workers=len({(sample.process, sample.worker) for sample in samples}),
        latency_drift=drift.of_latency(samples),
    )


def _on_too_few_requests(timing: Timing) -> list[str]:
    if timing.response_p99_ms or not timing.requests_for_p99:
        return []
    return [
        f"{timing.samples:,.0f} requests are too few for a p99 at this load. "
        f"It needs measure.samples={timing.requests_for_p99:.0f} or more."
    ]


def _timing_of(measured: Measurement) -> Timing:
    workload = measured.cell.workload
    if workload.rate:
        return responses.timing_of(measured.samples, measured.cell)
    if measured.timed_rows:
        timing = passes.timing_of(measured.samples, measured, workload)
    else:
        timing = latency.timing_of(measured.samples, workload)
    if not measured.timed_audio_s:
        return timing
    pass_s = timing.latency_mean_ms * passes.calls_per_pass(measured, workload.batch) / 1000
    return replace(timing, real_time_factor=pass_s / measured.timed_audio_s)


def _with_twin(result: Result, measured: Measurement, race: Sequence[Measurement]) -> Result:
    """Add the slowdown against the cell's twin, if it has one. That need not be the baseline."""
    twin_cell = twin_of(measured.cell, [other.cell for other in race])
    if not twin_cell:
        return result
    twin = next(other for other in race if other.cell is twin_cell)
    if measured.status != "ok" or twin.status != "ok":
        return replace(result, twin=twin_cell.id)
    # The twin's speed-up over this cell is this cell's slowdown.
    slowdown = paired.speedup(
        passes.evened(measured.samples, measured),
        passes.evened(twin.samples, twin),
        paired.Method.of(measured, twin),
    )
    return replace(result, twin=twin_cell.id, twin_slowdown=slowdown)


def _comparable(race: Sequence[Result], samples: Samples) -> Samples:
    """Return the samples in a form in which all stand for the same work."""
    return {
        result.cell_id: _on_its_basis(samples[result.cell_id], result)
        for result in race
        if result.cell_id in samples
    }


def _on_its_basis(samples: Sequence[Sample], result: Result) -> Sequence[Sample]:
    """Return samples whose latency is what the result's ``speedup_basis`` names."""
    basis = result.speedup_basis
    if basis == RESPONSE_TIME:
        return responses.turn_means(samples)
    if basis == _WALL_PER_ITEM:
        calls: Sequence[Sample] = passes.over_wall_time(samples)
    else:
        calls = passes.evened(samples, result)
    if not basis:
        return calls
    items = passes.items_per_call(result, result.batch)
    return [call._replace(latency_ms=call.latency_ms / items) for call in calls]


def _without_speedup(result: Result) -> Result:
    """Take away what the comparison with its present baseline has added to a result."""
    added_today = (_APART, _DRIFTED, _NO_BASELINE.format(result.baseline))
    warnings = tuple(
        warning
        for warning in result.warnings
        if warning not in added_today and not stored_text.is_comparison_warning(warning)
    )
    return replace(result, speedup=None, process_speedups=None, warnings=warnings)


def _with_speedups(race: Sequence[Result], samples: Samples, label: str) -> list[Result]:
    """Compare each cell that finished with the one of that label."""
    race = [replace(result, baseline=label) for result in race]
    finished = [result for result in race if result.timing]
    baseline = next((result for result in finished if result.label == label), None)

    def with_speedup(result: Result) -> Result:
        if baseline is None:
            warnings = (*result.warnings, _NO_BASELINE.format(label))
            return replace(result, verdict=UNSURE, paired=False, warnings=warnings)
        if result.cell_id == baseline.cell_id:
            return _as_baseline(result, finished, samples)
        return _against_baseline(result, baseline, samples)

    return [with_speedup(result) if result.timing else result for result in race]


def _as_baseline(baseline: Result, finished: Sequence[Result], samples: Samples) -> Result:
    is_paired = any(
        paired.took_turns(samples[baseline.cell_id], samples[other.cell_id])
        for other in finished
        if other is not baseline
    )
    return replace(baseline, speedup=Estimate(1.0), verdict=IS_BASELINE, paired=is_paired)


def _against_baseline(result: Result, baseline: Result, samples: Samples) -> Result:
    sides = samples[baseline.cell_id], samples[result.cell_id]
    speedup = paired.speedup(*sides, paired.Method.of(baseline, result))
    ratios_of_each_set = paired.ratios_by_process(*sides).values()
    warnings = list(result.warnings)
    if not ratios_of_each_set:
        warnings.append(_APART)
    # Sweeps that stored no interval method are from before this warning, and never get it.
    if result.interval_method and drift.is_in_ratio(*sides):
        warnings.append(_DRIFTED)
    return replace(
        result,
        speedup=speedup,
        verdict=verdict(speedup, result.margin),
        paired=bool(ratios_of_each_set),
        process_speedups=_rounded([statistics.median(ratios) for ratios in ratios_of_each_set]),
        warnings=tuple(warnings),
    )


def _rounded(values: Sequence[float]) -> list[float]:
    """Round to six significant digits, since these lists are stored as the text of a tag."""
    return [float(f"{value:.6g}") for value in values]
