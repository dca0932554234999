"""What a reader should know beside the figures."""

from collections import Counter
from collections.abc import Iterator, Sequence

from duelbench.catalog.transformers4 import ENVIRONMENT_SUFFIX
from duelbench.core.cells import grouped
from duelbench.core.declare import params_under
from duelbench.core.keys import SETUP_KEYS
from duelbench.core.results import Result
from duelbench.core.secrecy import HIDDEN
from duelbench.errors import one_after_another
from duelbench.report.content import digits, stored_text
from duelbench.report.content.decision import tune_races
from duelbench.report.content.provenance import origin_of
from duelbench.report.content.sections import is_of_a_module, shape_of
from duelbench.stats.offsets import ASSUMED

_TRANSFORMERS_TAG = "version.transformers"
#: A label holds these as ``name.value``, or else shortened, with a hash.
_KEYS_THAT_LABELS_SHORTEN = tuple(
    key for key in SETUP_KEYS if not key.is_released and not key.label
)


def remarks(
    results: Sequence[Result], most_reasons: int = 8, names_commits: bool = True
) -> list[str]:
    """Return the reasons, the notes, what a shortened label stands for, and warnings, each once.

    Without ``names_commits``, they leave out which code each setup ran and how its outputs changed.
    """
    is_of_a_tune = tune_races.is_of_a_tune(results)
    lines = [
        *_reasons(results, most_reasons),
        *_notes(results),
        *_on_assumed_allowances(results, names_cure=not is_of_a_tune),
        *(_on_commits(results) if names_commits else ()),
        *_on_versions_of_transformers(results),
        *_on_interpreters(results),
        *_on_shortened_labels(results),
        *_warnings(results),
    ]
    if not is_of_a_tune:
        return lines
    return list(filter(None, map(stored_text.without_advice_that_tune_refuses, lines)))


def tracebacks(results: Sequence[Result]) -> list[str]:
    """Return the tracebacks of the user's own code, each once."""
    texts = [stored_text.traceback_of(result) for result in results if is_of_a_module(result)]
    return list(dict.fromkeys(filter(None, texts)))


def _reasons(results: Sequence[Result], most: int) -> Iterator[str]:
    """Say why cells failed, in one line for all cells of a setup that failed alike."""
    failed = [result for result in results if result.status not in ("ok", "too_long")]
    groups = list(grouped(failed, lambda cell: (cell.status, cell.label, cell.reason)).values())
    for first, *others in groups[:most]:
        where = f"{first.model} at {shape_of(first)}"
        if others:
            where += f" and {len(others)} more"
        yield f"{first.status}: {first.label}, {where}: {stored_text.reason_of(first)}"
    if len(groups) > most:
        yield f"... and {len(groups) - most} more reasons, in results.csv."


def _notes(results: Sequence[Result]) -> list[str]:
    notes = dict.fromkeys(note for result in results for note in result.notes)
    return [f"Note: {note}." for note in notes]


def _on_assumed_allowances(results: Sequence[Result], *, names_cure: bool) -> list[str]:
    allowances = dict.fromkeys(
        result.offset_allowance
        for result in results
        if result.paired and result.allowance_basis == ASSUMED
    )
    cure = "; measure.processes=6 does without it" if names_cure else ""
    return [
        f"Note: intervals allow ±{allowance:.1%} for the offset between two processes. "
        f"That was measured on a CPU, and is assumed on CUDA{cure}."
        for allowance in allowances
    ]


def _on_commits(results: Sequence[Result]) -> Iterator[str]:
    origins = {result.setup: origin_of(result) for result in results if "git_ref" in result.params}
    for setup, origin in origins.items():
        if origin:
            yield f"{setup} ran {origin}"
    changed = [result.setup for result in results if result.twin_outputs not in ("", "same")]
    for setup in dict.fromkeys(changed):
        yield f"Note: {setup} has other outputs than its old side."


def _on_versions_of_transformers(results: Sequence[Result]) -> list[str]:
    """Say which setups had which version of transformers, if that was not one for all."""
    known = [result for result in results if _TRANSFORMERS_TAG in result.facts]
    names_by_version: dict[str, list[str]] = {}
    for setup, cells in grouped(known, lambda result: result.setup).items():
        by_version = grouped(cells, lambda result: result.facts[_TRANSFORMERS_TAG])
        usual_version = max(by_version, key=lambda version: len(by_version[version]))
        for version, same in by_version.items():
            models = ", ".join(dict.fromkeys(result.model for result in same))
            name = setup if version == usual_version else f"{setup} with {models}"
            names_by_version.setdefault(version, []).append(name)
    if len(names_by_version) < 2:
        return []
    listed = "; ".join(
        f"{version} for {one_after_another(names, 'and')}"
        for version, names in names_by_version.items()
    )
    return [f"Note: the setups ran on different versions of transformers: {listed}."]


def _on_interpreters(results: Sequence[Result]) -> list[str]:
    """Name each setup's interpreter, unless they differ by no more than transformers."""
    pythons = {result.setup: result.params["python"] for result in results}
    companion = f"{ENVIRONMENT_SUFFIX}/bin/python"
    others = {python for python in pythons.values() if not python.endswith(companion)}
    if len(others) < 2:
        return []
    return [f"{setup} ran in {python}" for setup, python in pythons.items()]


def _on_shortened_labels(results: Sequence[Result]) -> Iterator[str]:
    for setup, result in {result.setup: result for result in results}.items():
        params = params_under(_KEYS_THAT_LABELS_SHORTEN, result.params)
        values = [value for value in params.values() if value != HIDDEN]
        if not all(stored_text.label_shows(setup, value) for value in values):
            yield f"{setup} has {' '.join(f'{name}={value}' for name, value in params.items())}"


def _warnings(results: Sequence[Result]) -> list[str]:
    counts = Counter(warning for result in results for warning in result.warnings)
    return [
        f"Warning ({digits.count(cells, 'cell')}): {warning}" for warning, cells in counts.items()
    ]
