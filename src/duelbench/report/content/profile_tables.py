"""The tables of profiled cells: where their time goes, their limits, and their operators."""

from collections.abc import Iterator, Sequence

from duelbench.core.profiles import KINDS, OPERATORS_FILE, UNATTRIBUTED, Profile
from duelbench.core.results import Result
from duelbench.report.content import digits, explanation, wording
from duelbench.report.content.listing import Listing
from duelbench.report.content.sections import Section, shape_of
from duelbench.stats.verdicts import FASTER, SLOWER

#: Short enough for a terminal of 80 columns.
_HEADERS = ("matmul", "attn", "elemwise", "moves", "outside", "other")
_MOST_OPERATORS = 8
_ON_UNATTRIBUTED = "'other' is the time in kernels of an unknown kind, which is unattributed."
_ON_MISFITS = (
    "These do not add up to the call that was timed, as happens on a busy machine and with very "
    "short calls: {}."
)
_ON_BLENDS = "Matrix products and attention are not told apart in {}, so compare their sum."
_ON_LIMITS = (
    "'at most' is how many times as fast any setup could be in that dtype, with as many threads."
)


def profiled_in(section: Section) -> list[Result]:
    return [result for row in section.grid.values() for result in row.values() if result.profiled]


def kinds_listing(section: Section) -> Listing | None:
    """Return the time of each kind, with a sentence for each cell that is faster or slower."""
    results = profiled_in(section)
    if not results:
        return None
    has_unattributed = any(_in_ms(_of(one), UNATTRIBUTED) != "-" for one in results)
    kinds = KINDS if has_unattributed else KINDS[:-1]
    notes = [*_sentences_on(results), _on_the_profilers(results)]
    if misfits := [one for one in results if not _of(one).adds_up]:
        notes.append(_ON_MISFITS.format("; ".join(map(_misfit_of, misfits))))
    if has_unattributed:
        notes.append(_ON_UNATTRIBUTED)
    if blended := dict.fromkeys(one.series for one in results if _of(one).blends_attention):
        notes.append(_ON_BLENDS.format(", ".join(blended)))
    return Listing(
        name="profile",
        title="Where a call's time goes, in ms",
        header=("shape", "setup", *_HEADERS[: len(kinds)]),
        rows=[[*_names_of(one), *(_in_ms(_of(one), kind) for kind in kinds)] for one in results],
        notes=notes,
        setup_column=1,
    )


def _of(result: Result) -> Profile:
    assert result.profiled
    return result.profiled


def _names_of(result: Result) -> list[str]:
    return [str(shape_of(result)), result.series]


def _misfit_of(result: Result) -> str:
    total_ms, timed_ms = map(digits.significant, (_of(result).total_ms, _of(result).timed_ms))
    return f"{result.series} at {shape_of(result)}, {total_ms} ms against {timed_ms}"


def _in_ms(profile: Profile, kind: str) -> str:
    """Write a kind's time. Under a thousandth of the call is nothing."""
    time_ms = profile.ms_in(kind)
    if time_ms < profile.total_ms / 1000:
        return "-"
    return digits.significant(time_ms, 3 if time_ms >= 10 else 2)


def _sentences_on(results: Sequence[Result]) -> Iterator[str]:
    baselines = {result.race: result for result in results if wording.is_baseline(result)}
    has_several_shapes = len({shape_of(result) for result in results}) > 1
    for result in results:
        baseline = baselines.get(result.race)
        is_decided = result.paired and result.verdict in (FASTER, SLOWER)
        if baseline and result.speedup and is_decided and explanation.can_compare(result, baseline):
            text = explanation.sentence_on(result, baseline, result.speedup.value, result.label)
            yield f"{shape_of(result)}: {text}" if has_several_shapes else text


def _on_the_profilers(results: Sequence[Result]) -> str:
    """Say how much each setup's profiler slowed a call, at the shape where it did so most."""
    most: dict[str, float] = {}
    for result in results:
        most[result.series] = max(most.get(result.series, 1), _of(result).slowdown)
    up_to = "up to " if len(results) > len(most) else ""
    amounts = ", ".join(f"{up_to}{slowdown - 1:.0%} in {label}" for label, slowdown in most.items())
    return f"The profiler slowed a call by {amounts}. That is left out of 'outside'."


def limits_listing(section: Section) -> Listing | None:
    """Return how near each cell is to the most that the machine can do."""
    results = [result for result in profiled_in(section) if result.gflops]
    if not results:
        return None
    return Listing(
        name="limits",
        title="How near the machine's limit",
        header=("shape", "setup", "bound by", "GFLOP/s", "of peak", "at most"),
        rows=[[*_names_of(result), *_limits_of(result)] for result in results],
        notes=[_ON_LIMITS],
        text_columns=3,
        setup_column=1,
    )


def _limits_of(result: Result) -> list[str]:
    assert result.most_speedup
    # A cell that beats the measured peak shows only that the true one is higher.
    at_most = f"{digits.significant(result.most_speedup, 2)}x"
    return [
        result.bound_by,
        digits.if_known(result.gflops),
        f"{result.peak_share:.0%}",
        at_most if result.most_speedup >= 1 else "unknown",
    ]


def operators_listing(section: Section) -> Listing | None:
    """Return the longest operators of each profiled cell."""
    rows = [
        [*_names_of(result), one.name, one.kind, f"{one.runs:g}", digits.significant(one.median_ms)]
        for result in profiled_in(section)
        for one in _of(result).operators[:_MOST_OPERATORS]
    ]
    if not rows:
        return None
    return Listing(
        name="operators",
        title="The longest operators",
        header=("shape", "setup", "operator", "kind", "runs in a call", "ms"),
        rows=rows,
        notes=[f"Each run's {OPERATORS_FILE} has all of them."],
        text_columns=4,
        setup_column=1,
    )
