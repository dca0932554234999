"""One sentence on why a setup is faster or slower than another, from their two profiles."""

from collections.abc import Sequence

from duelbench.core import profiles
from duelbench.core.profiles import Profile
from duelbench.core.results import Result
from duelbench.errors import one_after_another
from duelbench.report.content import digits
from duelbench.stats.profiles import Difference, Part, difference_of

#: What a reader sees for each kind.
NAMES = {
    profiles.MATMUL: "matrix products",
    profiles.ATTENTION: "attention",
    profiles.ELEMENTWISE: "elementwise steps",
    profiles.MOVEMENT: "moving data",
    profiles.OUTSIDE: "outside kernels",
    profiles.UNATTRIBUTED: "unattributed kernels",
}
#: A difference between two profiles that is further than this from the timed one is told with it.
_NOTABLE_DISAGREEMENT = 0.2


def can_compare(one: Result, other: Result) -> bool:
    """Return whether both have a profile of the same rows, in calls that decide their speed."""
    return (
        bool(one.profiled and other.profiled)
        and one.batch == other.batch
        and not one.rate  # where the verdict is on waiting too
        and one.params.get("padding") == other.params.get("padding")
    )


def sentence_on(result: Result, baseline: Result, speedup: float, name: str) -> str:
    """Say where the setup of that name saves or loses its time. ``speedup`` is as it was timed."""
    own, others = _profile_of(result), _profile_of(baseline)
    is_faster = speedup > 1
    if is_faster:
        difference = difference_of(others, own, speedup)
    else:
        difference = difference_of(own, others, 1 / speedup)
    if not difference:
        verdict = "faster" if is_faster else "slower"
        return f"The profiles are too noisy to say why {name} is {verdict}."
    sentences = [_in_words(difference, name, is_faster)]
    if abs(difference.extra_ms / difference.timed_extra_ms - 1) > _NOTABLE_DISAGREEMENT:
        sentences.append(f"In the timing, the difference was {_ms(difference.timed_extra_ms)} ms.")
    if max(result.instances, baseline.instances) > 1:
        sentences.append("A call's time is divided by the number of instances.")
    return " ".join(sentences)


def _profile_of(result: Result) -> Profile:
    """Return the machine's time for a call, of which several instances make as many at once."""
    assert result.profiled
    return result.profiled.divided_by(result.instances)


def _in_words(difference: Difference, name: str, is_faster: bool) -> str:
    verb, opposite = ("saves", "loses") if is_faster else ("loses", "saves")
    with_it = [part for part in difference.parts if part.extra_ms > 0]
    against_it = [part for part in difference.parts if part.extra_ms < 0]
    total = f"{_ms(difference.extra_ms)} ms"
    largest_ms, total_ms = (float(f"{one.extra_ms:.2g}") for one in (with_it[0], difference))
    if largest_ms > total_ms or against_it:  # "of the 5 ms, 7" would puzzle
        text = f"In a call, {name} {verb} {total}: it {verb} {_listed(with_it)}"
        return f"{text}, and {opposite} {_listed(against_it)}." if against_it else f"{text}."
    first, *rest = with_it
    parts = [f"{_ms(first.extra_ms)} are {_where(first)}", *map(_size_and_place, rest)]
    return f"Of the {total} that {name} {verb}, {one_after_another(parts, 'and')}."


def _listed(parts: Sequence[Part]) -> str:
    return one_after_another([_size_and_place(part) for part in parts], "and")


def _size_and_place(part: Part) -> str:
    return f"{_ms(abs(part.extra_ms))} {_where(part)}"


def _where(part: Part) -> str:
    if part.kinds == (profiles.OUTSIDE,):
        return NAMES[profiles.OUTSIDE]
    return f"in {' with '.join(NAMES[kind] for kind in part.kinds)}"


def _ms(time_ms: float) -> str:
    return digits.significant(time_ms, 2)
