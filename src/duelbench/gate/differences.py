"""What differs between an old and a new side, apart from their speed."""

from collections.abc import Sequence

from duelbench.core.results import Result
from duelbench.gate.regression import MEMORY_NOISE, Change
from duelbench.report.content import digits
from duelbench.report.content.provenance import origin_of
from duelbench.report.content.sections import is_of_a_module

_MOST_CELLS_NAMED = 3
_NOT_COMPARED = "not compared"
_THE_SAME = "the same"


def lines_on(changes: Sequence[Change]) -> list[str]:
    """Say which code each side ran, and whether its weights, outputs and memory changed."""
    pairs = [change for change in changes if change.old and change.new]
    texts = {
        "Old": _origins([change.old for change in changes if change.old]),
        "New": _origins([change.new for change in changes if change.new]),
    }
    if any(is_of_a_module(change.result) for change in changes):
        texts["Imported code"] = _on_digests(pairs, "module_digest")
        texts["Weights"] = _on_weights(pairs)
        texts["Outputs"] = _on_outputs(pairs)
    texts["Peak memory"] = _on_memory(pairs)
    return [f"{name}: {text}." for name, text in texts.items() if text]


def _origins(results: Sequence[Result]) -> str:
    origins = dict.fromkeys(origin_of(result) for result in results)
    return "; ".join(filter(None, origins))


def _old_and_new_values(pairs: Sequence[Change], tag: str) -> list[tuple[str, str]]:
    """Return the old and the new value of a tag, for each pair that has it on both sides."""
    return [
        (pair.old.facts[tag], pair.new.facts[tag])
        for pair in pairs
        if pair.old and pair.new and tag in pair.old.facts and tag in pair.new.facts
    ]


def _on_digests(pairs: Sequence[Change], tag: str) -> str:
    digests = _old_and_new_values(pairs, tag)
    if not digests:
        return _NOT_COMPARED
    return "changed" if any(old != new for old, new in digests) else _THE_SAME


def _on_weights(pairs: Sequence[Change]) -> str:
    timed = [pair for pair in pairs if pair.slowdown]  # others may have failed for their weights
    text = _on_digests(timed, "weights_digest")
    for old, new in _old_and_new_values(timed, "parameters"):
        if old != new:
            return f"{text}, from {int(old):,} to {int(new):,} parameters"
    return text


def _on_outputs(pairs: Sequence[Change]) -> str:
    compared = [pair for pair in pairs if pair.has_other_outputs is not None]
    if changed := [pair for pair in compared if pair.has_other_outputs]:
        return _changed_in([f"{pair.name} ({_how_outputs_differ(pair)})" for pair in changed])
    return _unchanged(_THE_SAME, compared=len(compared), total=len(pairs))


def _how_outputs_differ(pair: Change) -> str:
    error = pair.result.twin_output_error
    return "other names or shapes" if error is None else f"relative error {error:.1e}"


def _on_memory(pairs: Sequence[Change]) -> str:
    compared = [pair for pair in pairs if pair.peaks_mb]
    if changed := [pair for pair in compared if pair.growth_mb]:
        changed.sort(key=lambda pair: pair.growth_mb, reverse=True)
        return _changed_in([f"{pair.name} ({_how_peaks_differ(pair)})" for pair in changed])
    same = f"{_THE_SAME} to within {MEMORY_NOISE:.0%}"
    return _unchanged(same, compared=len(compared), total=len(pairs))


def _how_peaks_differ(pair: Change) -> str:
    assert pair.peaks_mb, "only known peaks can differ"
    old_mb, new_mb = pair.peaks_mb
    return f"{old_mb:,.0f} to {new_mb:,.0f} MB, {new_mb / old_mb - 1:+.0%}"


def _changed_in(cells: Sequence[str]) -> str:
    text = f"changed in {'; '.join(cells[:_MOST_CELLS_NAMED])}"
    if len(cells) > _MOST_CELLS_NAMED:
        text += f"; and {len(cells) - _MOST_CELLS_NAMED} more"
    return text


def _unchanged(same: str, *, compared: int, total: int) -> str:
    """Say that nothing changed, and in how many cells that is known if not in all."""
    if not compared:
        return _NOT_COMPARED
    if compared < total:
        return f"{same} in the {digits.count(compared, 'cell')} that could be compared"
    return same
