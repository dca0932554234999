"""The new side's figures, as github-action-benchmark takes them with ``customSmallerIsBetter``.

It follows each name from commit to commit, so a name holds nothing that a commit changes.
"""

import json

from duelbench.gate.comparison import Comparison
from duelbench.report.content import digits


def json_of(comparison: Comparison) -> str:
    entries = []
    for title, changes in comparison.sections():
        for change in changes:
            if not (change.new and (timing := change.new.timing)):
                continue
            name, slowdown = f"{title} {change.name}", change.slowdown
            entry = {"name": name, "unit": "ms", "value": round(timing.latency_median_ms, 4)}
            if timing.latency_std_ms is not None:
                entry["range"] = f"± {digits.significant(timing.latency_std_ms, 2)}"
            entry["extra"] = f"median of {timing.samples:.0f} calls"
            if slowdown:
                interval = digits.interval(slowdown.inverse)
                entry["extra"] = (
                    f"{entry['extra']}; {slowdown.value:.3f} times the old ({interval})"
                )
            entries.append(entry)
            if peak_mb := change.new.memory_mb:
                entries.append({"name": f"{name} peak", "unit": "MB", "value": round(peak_mb, 1)})
    return json.dumps(entries, indent=1) + "\n"
