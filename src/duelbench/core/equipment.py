"""The hardware and libraries behind results, and how two sets of them differ."""

from collections.abc import Iterable, Sequence

from duelbench.core.cells import grouped
from duelbench.core.results import Result, equipment_in

#: By a tag's name, the values that it has in a set of results.
Environment = dict[str, set[str]]

#: The tags that describe the environment beside the hardware and the libraries.
_SYSTEM_TAGS = ("os", "variables")


def environment_of(results: Iterable[Result]) -> Environment:
    """Return the hardware, libraries, system and variables that these results ran with."""
    environment: Environment = {}
    for result in results:
        system = {name: result.facts[name] for name in _SYSTEM_TAGS if name in result.facts}
        for name, value in (equipment_in(result.facts) | system).items():
            environment.setdefault(name, set()).add(value)
    return dict(sorted(environment.items()))


def mixed_hardware(results: Iterable[Result]) -> list[str]:
    """Return a warning if one setup ran on different machines, and otherwise nothing.

    That happens on a cluster, where a job may land on any node of its partition.
    """
    differences = dict.fromkeys(
        f"{name}: {_listed(values)}"
        for results_of_setup in grouped(results, lambda result: result.setup).values()
        for name, values in environment_of(results_of_setup).items()
        if name.startswith("hardware.") and len(values) > 1
    )
    if not differences:
        return []
    return [
        f"The cells ran on different hardware ({'; '.join(differences)}). "
        "Each speed-up holds for its own machine; do not compare latencies across them."
    ]


def changes(old: Iterable[Result], new: Iterable[Result]) -> list[str]:
    """Describe each difference in environment or threads between two sets of results.

    A library that only one side loaded is no change.
    """
    before, after = _compared_environment(list(old)), _compared_environment(list(new))
    return [
        f"{name}: {_listed(before[name])} -> {_listed(after[name])}"
        for name in before
        if name in after and before[name] != after[name]
    ]


def _compared_environment(results: Sequence[Result]) -> Environment:
    environment = environment_of(results)
    environment.setdefault("variables", {"none"})  # so that the first variable counts as a change
    environment["threads"] = {result.params["threads"] for result in results}
    return environment


def _listed(values: set[str]) -> str:
    return ", ".join(sorted(values))
