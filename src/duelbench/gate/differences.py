"""What differs between an old and a new side, apart from their speed."""

from collections.abc import Callable, Sequence

from duelbench.core.results import Result
from duelbench.gate.regression import MEMORY_NOISE, Change
from duelbench.report.content import digits
from duelbench.report.content.remarks import origin_of

_MOST_NAMED = 3


def lines_on(changes: Sequence[Change]) -> list[str]:
    pairs = [change for change in changes if change.old and change.new]
    found = {
        "Old": _sides([change.old for change in changes if change.old]),
        "New": _sides([change.new for change in changes if change.new]),
    }
    if any("module" in change.result.params for change in changes):
        found["Imported code"] = _digests(pairs, "module_digest")
        timed = [one for one in pairs if one.slowdown]  # others may have failed for their weights
        found["Weights"] = _digests(timed, "weights_digest") + _parameters(timed)
        found["Outputs"] = _outputs(pairs)
    found["Peak memory"] = _memory(pairs)
    return [f"{name}: {text}." for name, text in found.items() if text]


def _sides(results: Sequence[Result]) -> str:
    return "; ".join(dict.fromkeys(filter(None, map(origin_of, results))))


def _known(pairs: Sequence[Change], tag: str) -> list[tuple[str, str]]:
    sides = ((one.old.facts, one.new.facts) for one in pairs if one.old and one.new)
    return [(old[tag], new[tag]) for old, new in sides if tag in old and tag in new]


def _digests(pairs: Sequence[Change], tag: str) -> str:
    if not (known := _known(pairs, tag)):
        return "not compared"
    return "changed" if any(old != new for old, new in known) else "the same"


def _parameters(pairs: Sequence[Change]) -> str:
    counts = ((int(old), int(new)) for old, new in _known(pairs, "parameters") if old != new)
    return next((f", from {old:,} to {new:,} parameters" for old, new in counts), "")


def _outputs(pairs: Sequence[Change]) -> str:
    def told(change: Change) -> str:
        error = change.result.twin_output_error
        return "other names or shapes" if error is None else f"relative error {error:.1e}"

    known = [one for one in pairs if one.has_other_outputs is not None]
    return _summary(pairs, known, [one for one in known if one.has_other_outputs], told)


def _memory(pairs: Sequence[Change]) -> str:
    def told(change: Change) -> str:
        assert change.peaks_mb
        old, new = change.peaks_mb
        return f"{old:,.0f} to {new:,.0f} MB, {new / old - 1:+.0%}"

    known = [one for one in pairs if one.peaks_mb]
    changed = sorted((one for one in known if one.growth_mb), key=lambda one: -one.growth_mb)
    return _summary(pairs, known, changed, told, f"the same to within {MEMORY_NOISE:.0%}")


def _summary(
    pairs: Sequence[Change],
    known: Sequence[Change],
    changed: Sequence[Change],
    told: Callable[[Change], str],
    same: str = "the same",
) -> str:
    if not known:
        return "not compared"
    if not changed:
        only = f" in the {digits.count(len(known), 'cell')} that could be compared"
        return same + only * (len(known) < len(pairs))
    named = "; ".join(f"{one.name} ({told(one)})" for one in changed[:_MOST_NAMED])
    more = len(changed) - _MOST_NAMED
    return f"changed in {named}" + f"; and {more} more" * (more > 0)
