"""The hardware and libraries behind records, and how two sets of them differ."""

from collections.abc import Iterable, Mapping

from duelbench.cells import grouped
from duelbench.results import Record

Environment = dict[str, set[str]]


def in_tags(tags: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if key.startswith(("version.", "hardware."))}


def environment_of(records: Iterable[Record]) -> Environment:
    found: Environment = {}
    for record in records:
        more = {key: record.tags[key] for key in ("os", "variables") if key in record.tags}
        for key, value in (in_tags(record.tags) | more).items():
            found.setdefault(key, set()).add(value)
    return dict(sorted(found.items()))


def mixed_hardware(records: Iterable[Record]) -> list[str]:
    """A warning, if the machines differed: jobs may land on any node of a partition."""
    mixed = dict.fromkeys(
        f"{key}: {', '.join(sorted(values))}"
        for one_setup in grouped(records, lambda record: record.label).values()
        for key, values in environment_of(one_setup).items()
        if key.startswith("hardware.") and len(values) > 1
    )
    advice = "Each speed-up holds for its own machine; do not compare latencies across them."
    return [f"The cells ran on different hardware ({'; '.join(mixed)}). {advice}"] if mixed else []


def changes(old: Iterable[Record], new: Iterable[Record]) -> list[str]:
    """A library that only one side loaded is no change."""
    old, new = list(old), list(new)
    before, after = environment_of(old), environment_of(new)
    for side, records in ((before, old), (after, new)):
        side.setdefault("variables", {"none"})
        side["threads"] = {record.params["threads"] for record in records}
    return [
        f"{key}: {', '.join(sorted(before[key]))} -> {', '.join(sorted(after[key]))}"
        for key in before
        if key in after and before[key] != after[key]
    ]
