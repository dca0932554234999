"""The hardware and libraries behind results, and how two sets of them differ."""

from collections.abc import Iterable

from duelbench.core.cells import grouped
from duelbench.core.results import Result, equipment_in

Environment = dict[str, set[str]]


def environment_of(results: Iterable[Result]) -> Environment:
    found: Environment = {}
    for result in results:
        more = {key: result.facts[key] for key in ("os", "variables") if key in result.facts}
        for key, value in (equipment_in(result.facts) | more).items():
            found.setdefault(key, set()).add(value)
    return dict(sorted(found.items()))


def mixed_hardware(results: Iterable[Result]) -> list[str]:
    """A warning, if the machines differed: jobs may land on any node of a partition."""
    mixed = dict.fromkeys(
        f"{key}: {', '.join(sorted(values))}"
        for one_setup in grouped(results, lambda result: result.setup).values()
        for key, values in environment_of(one_setup).items()
        if key.startswith("hardware.") and len(values) > 1
    )
    advice = "Each speed-up holds for its own machine; do not compare latencies across them."
    return [f"The cells ran on different hardware ({'; '.join(mixed)}). {advice}"] if mixed else []


def changes(old: Iterable[Result], new: Iterable[Result]) -> list[str]:
    """A library that only one side loaded is no change."""
    old, new = list(old), list(new)
    before, after = environment_of(old), environment_of(new)
    for side, results in ((before, old), (after, new)):
        side.setdefault("variables", {"none"})
        side["threads"] = {result.params["threads"] for result in results}
    return [
        f"{key}: {', '.join(sorted(before[key]))} -> {', '.join(sorted(after[key]))}"
        for key in before
        if key in after and before[key] != after[key]
    ]
