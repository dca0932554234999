"""What a reader should know beside the figures."""

from collections.abc import Sequence

from duelbench.core.cells import grouped
from duelbench.core.declare import params_under
from duelbench.core.keys import SETUP_KEYS, WORKING_TREE
from duelbench.core.results import Result
from duelbench.core.secrecy import HIDDEN
from duelbench.report.content import digits
from duelbench.report.content.sections import shape_of
from duelbench.report.content.tune_races import without_refused_advice
from duelbench.stats.offsets import ASSUMED

_NEWER_KEYS = tuple(key for key in SETUP_KEYS if not key.is_released and not key.label)
_ASSUMED = (
    "Note: intervals allow ±{:.1%} for the offset between two processes. That was measured on a "
    "CPU, and is assumed on CUDA; measure.processes=6 does without it."
)


def reason_of(result: Result) -> str:
    """Its first line. A traceback may follow."""
    return result.reason.partition("\n")[0][:300]


def origin_of(result: Result) -> str:
    """Of its code. Empty outside a repository."""
    commit, ref = result.facts.get("git_commit", "")[:12], result.params.get("git_ref")
    if ref not in (None, WORKING_TREE):
        return f"commit {commit}" if commit.startswith(ref[:12]) else f"{ref}, commit {commit}"
    if "git_dirty" not in result.facts:
        return ""
    state = "with" if result.facts["git_dirty"] == "true" else "without"
    return f"the working tree, at commit {commit}, {state} uncommitted changes"


def remarks(
    results: Sequence[Result], most_reasons: int = 8, names_commits: bool = True
) -> list[str]:
    """Reasons, notes, what a shortened label stands for, and warnings, each once."""
    failed = [result for result in results if result.status not in ("ok", "too_long")]
    reasons = grouped(failed, lambda r: (r.status, r.label, r.reason))
    lines = [
        f"{status}: {label}, {_where(members)}: {reason_of(members[0])}"
        for (status, label, _), members in list(reasons.items())[:most_reasons]
    ]
    if len(reasons) > most_reasons:
        lines.append(f"... and {len(reasons) - most_reasons} more reasons, in results.csv.")
    notes = (note for result in results for note in result.notes)
    lines += [f"Note: {note}." for note in dict.fromkeys(notes)]
    assumed = (r.offset_allowance for r in results if r.paired and r.allowance_basis == ASSUMED)
    lines += [_ASSUMED.format(allowance) for allowance in dict.fromkeys(assumed)]
    refs = {r.setup: origin_of(r) for r in results if names_commits and "git_ref" in r.params}
    lines += [f"{label} ran {origin}" for label, origin in refs.items() if origin]
    changed = (r.setup for r in results if names_commits and r.twin_outputs not in ("", "same"))
    lines += [
        f"Note: {label} has other outputs than its old side." for label in dict.fromkeys(changed)
    ]
    pythons = {r.setup: r.params["python"] for r in results}
    if len(set(pythons.values())) > 1:
        lines += [f"{label} ran in {python}" for label, python in pythons.items()]
    for label, result in {result.setup: result for result in results}.items():
        added = params_under(_NEWER_KEYS, result.params).items()
        if any(f".{value}" not in label for _, value in added if value != HIDDEN):
            lines.append(f"{label} has {' '.join(f'{name}={value}' for name, value in added)}")
    warnings = grouped(((w, r) for r in results for w in r.warnings), lambda pair: pair[0])
    lines += [
        f"Warning ({digits.count(len(pairs), 'cell')}): {warning}"
        for warning, pairs in warnings.items()
    ]
    return without_refused_advice(lines, results)


def tracebacks(results: Sequence[Result]) -> list[str]:
    """Of the user's own code, each once."""
    rests = (r.reason.partition("\n")[2] for r in results if "module" in r.params)
    return list(dict.fromkeys(rest for rest in rests if rest.startswith("Traceback")))


def _where(results: Sequence[Result]) -> str:
    first = f"{results[0].model} at {shape_of(results[0])}"
    return first + (f" and {len(results) - 1} more" if len(results) > 1 else "")
