"""The new side's figures, as github-action-benchmark takes them with ``customSmallerIsBetter``.

It follows each name from commit to commit, so a name holds nothing that a commit changes.
"""

import json

from duelbench.core.results import Estimate, Timing
from duelbench.gate.comparison import Comparison
from duelbench.report.content import digits

_Benchmark = dict[str, str | float]


def json_of(comparison: Comparison) -> str:
    """Return the median latency and the peak memory of each new side that finished."""
    benchmarks: list[_Benchmark] = []
    for title, changes in comparison.changes_by_title().items():
        for change in changes:
            if not (change.new and change.new.timing):
                continue
            name = f"{title} {change.name}"
            benchmarks.append(_of_latency(name, change.new.timing, change.slowdown))
            if peak_mb := change.new.memory_mb:
                benchmarks.append(
                    {"name": f"{name} peak", "unit": "MB", "value": round(peak_mb, 1)}
                )
    return json.dumps(benchmarks, indent=1) + "\n"


def _of_latency(name: str, timing: Timing, slowdown: Estimate | None) -> _Benchmark:
    benchmark: _Benchmark = {
        "name": name,
        "unit": "ms",
        "value": round(timing.latency_median_ms, 4),
    }
    if timing.latency_std_ms is not None:
        benchmark["range"] = f"± {digits.significant(timing.latency_std_ms, 2)}"
    extra = f"median of {timing.samples:.0f} calls"
    if slowdown:
        extra += f"; {slowdown.value:.3f} times the old ({digits.interval(slowdown.inverse)})"
    benchmark["extra"] = extra
    return benchmark
