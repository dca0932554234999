"""Each setup against its baseline, over all workloads."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from duelbench.core.cells import grouped
from duelbench.core.results import Estimate, Result
from duelbench.report.content import quality
from duelbench.report.content.sections import in_order
from duelbench.report.content.wording import Finding
from duelbench.stats.overall import overall_speedup


@dataclass(frozen=True, kw_only=True)
class Overall:
    """One setup against its baseline, over the workloads that both finished."""

    label: str
    baseline: str
    workloads: int
    #: How many other workloads were left out, by the reason.
    left_out: dict[str, int]
    speedup: Estimate | None = None
    margin: float = 0
    is_paired: bool = False
    #: The mean latency is the 2019 study's measure. Large shapes dominate it.
    mean_s: float | None = None
    baseline_mean_s: float | None = None
    output_error: float | None = None
    #: What the speed-up compares, unless that is the time per call.
    basis: str = ""
    #: What ``quality.mark_of`` says of the setup, and of the baseline.
    mark: str = ""
    baseline_mark: str = ""

    @property
    def marked_label(self) -> str:
        return quality.with_mark(self.label, self.mark)

    @property
    def marked_baseline(self) -> str:
        return quality.with_mark(self.baseline, self.baseline_mark)

    @property
    def paired_speedup(self) -> Estimate | None:
        """The speed-up, if the two took turns on every one of these workloads."""
        return self.speedup if self.is_paired else None

    @property
    def why_left_out(self) -> str:
        return ", ".join(f"{number} {why}" for why, number in self.left_out.items())


def overalls_of(results: Sequence[Result]) -> list[Overall]:
    """Return an overall comparison for each setup that is not its races' baseline."""
    baselines = {result.race: result for result in results if result.label == result.baseline}
    others = [result for result in in_order(results) if result.label != result.baseline]
    by_pairing = grouped(others, lambda result: (result.label, result.baseline))
    return [_overall_of(cells, baselines) for cells in by_pairing.values()]


def _overall_of(cells: Sequence[Result], baselines: Mapping[tuple[str, str], Result]) -> Overall:
    """Sum up the cells of one setup. ``baselines`` are by race, and a filter may hide some."""
    any_has_interval = any(cell.speedup and cell.speedup.low is not None for cell in cells)
    left_out: Counter[str] = Counter()
    used = []
    for cell in cells:
        if why := _why_left_out(cell, baselines.get(cell.race), needs_interval=any_has_interval):
            left_out[why] += 1
        else:
            used.append(cell)
    first = cells[0]
    if not used:
        return Overall(
            label=first.label, baseline=first.baseline, workloads=0, left_out=dict(left_out)
        )

    heats = grouped(used, lambda cell: (cell.sweep, cell.model, cell.task)).values()
    used_baselines = [baselines[cell.race] for cell in used if cell.race in baselines]
    has_all_baselines = len(used_baselines) == len(used)
    return Overall(
        label=first.label,
        baseline=first.baseline,
        workloads=len(used),
        left_out=dict(left_out),
        speedup=overall_speedup(
            [[cell.speedup for cell in heat if cell.speedup] for heat in heats]
        ),
        margin=max(cell.margin for cell in used),
        is_paired=all(cell.paired for cell in used),
        mean_s=_mean_s(used),
        baseline_mean_s=_mean_s(used_baselines) if has_all_baselines else None,
        output_error=_largest_output_error(used),
        basis=first.speedup_basis,
        mark=quality.mark_of(*cells),
        baseline_mark=quality.mark_of(*used_baselines),
    )


def _why_left_out(cell: Result, baseline: Result | None, *, needs_interval: bool) -> str | None:
    """Return why a cell does not count towards the overall speed-up, or None if it does."""
    if cell.status != "ok":
        return cell.status
    if cell.speedup is None:
        return f"baseline {baseline.status if baseline else 'failed'}"
    if needs_interval and cell.speedup.low is None:
        return "without an interval" if cell.paired else Finding.NOT_COMPARED.value
    return None


def _mean_s(cells: Sequence[Result]) -> float:
    return statistics.fmean(cell.timed.latency_mean_ms for cell in cells) / 1000


def _largest_output_error(cells: Sequence[Result]) -> float | None:
    # A reference is checked against nothing, and its 0 would read as agreeing with the baseline.
    errors = [cell.output_error for cell in cells if not cell.is_reference]
    return max((error for error in errors if error is not None), default=None)
