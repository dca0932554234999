"""When a lossy setup has shown that it keeps the answers, and when it never will.

The chance that a whole tune passes any setup which is truly below the limit is at most 2.5%. That
risk is shared out before any row is judged: in equal parts among the trials, and within a trial
among its looks. So it holds in whatever order, and however far, the trials are then run.
"""

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from duelbench.catalog.decoders import BLOCK_SIZE, KEEP_INT8
from duelbench.catalog.heads import comparison_of
from duelbench.core.abilities import is_exact
from duelbench.core.decision import Wishes
from duelbench.core.keys import Setup, Workload
from duelbench.core.results import Estimate
from duelbench.stats import sequential
from duelbench.stats.intervals import TAIL
from duelbench.stats.limits import Fit, Limit, figure_of
from duelbench.tuning import guesses

AGREEMENT = "agreement"
NEIGHBOURS = "neighbour_overlap"
KL = "kl_divergence"
#: A generator's row is many tokens, so a few can fail it. A pass needs more, for the rare bad ones.
_FEWEST_PROMPTS_OF_A_LOOK = 6
FEWEST_PROMPTS_TO_PASS = 20
#: The chance, at one look, of giving a setup up only because its first rows were unlucky.
_RISK_OF_GIVING_UP = 0.001

#: Gives the figures of the rows so far by the names of ``Readings``, at a risk for each end.
Figures = Callable[[float], Mapping[str, Any]]


class Verdict(enum.Enum):
    OPEN = "open"
    PASSED = "passed"
    FAILED = "failed"


def kind_of(setup: Setup) -> str:
    """Return a name that is the same for setups which round alike, and so share their trials."""
    blocks = [
        f"{name}={setup.options[name]}" for name in (BLOCK_SIZE, KEEP_INT8) if name in setup.options
    ]
    return " ".join([setup.framework, setup.mode, setup.dtype, setup.recipe.name, *blocks])


@dataclass(frozen=True)
class Trials:
    """The trials that a tune may run. A trial holds one setup's answers against the limits."""

    #: The kinds of setup that get any.
    kinds: frozenset[str]
    for_each_kind: int
    looks: Sequence[sequential.Look]

    def look_after(self, rows: int) -> sequential.Look:
        """Return the next look of a trial that has judged so many rows."""
        return next(look for look in self.looks if look.rows > rows)

    @property
    def fewest_rows(self) -> int:
        """The rows of the first look at which a setup can pass."""
        return next(look.rows for look in self.looks if look.risk)

    def likely_rows(self, so_far: Mapping[str, Any], wishes: Wishes) -> int:
        """Return how many rows a trial with these readings should be expected to take.

        A share is decided by its few misses, and may take all. A KL divergence shows early how
        far it is from the limit, and its interval narrows with the root of the rows.
        """
        all_rows = self.looks[-1].rows
        if not wishes.max_kl or wishes.min_agreement:
            return all_rows
        divergence = _estimate_in(so_far, KL)
        if not (divergence and divergence.value and divergence.high):
            return self.fewest_rows
        if divergence.value >= wishes.max_kl:
            return all_rows
        reach = math.log(divergence.high / divergence.value)
        room = math.log(wishes.max_kl / divergence.value)
        needed = math.ceil(so_far["agreement_rows"] * (reach / room) ** 2)
        return min(max(needed, self.fewest_rows), all_rows)


def strictest_limit(wishes: Wishes) -> float:
    return max(wishes.min_agreement or 0, wishes.min_neighbours or 0)


def plan_trials(
    setups: Sequence[Setup], shapes: Sequence[Workload], rows: int, wishes: Wishes
) -> Trials:
    """Give each lossy kind of setup a trial, and a second one if there are several shapes.

    With so few rows that such small risks would let nothing pass, only the most promising get one.
    """
    lossy = [setup for setup in setups if not is_exact(setup)]
    task = shapes[0].task_kind
    lossy.sort(key=lambda setup: guesses.promise_of(setup, task), reverse=True)
    kinds = list(dict.fromkeys(map(kind_of, lossy)))
    least = strictest_limit(wishes)
    for_each_kind = min(len(shapes), 2)
    while kinds and not sequential.can_pass(rows, least, TAIL / len(kinds) / for_each_kind):
        if for_each_kind > 1:
            for_each_kind -= 1
        else:
            kinds.pop()
    if not kinds:
        return Trials(frozenset(), 0, ())
    risk = TAIL / len(kinds) / for_each_kind
    if task.generates:
        looks = sequential.looks_for(
            rows,
            least,
            risk,
            fewest=_FEWEST_PROMPTS_OF_A_LOOK,
            fewest_to_pass=FEWEST_PROMPTS_TO_PASS,
        )
    else:  # neighbours are easier to keep among few rows, so only all rows can show them
        looks = sequential.looks_for(rows, least, risk, only_at_the_end=bool(wishes.min_neighbours))
    return Trials(frozenset(kinds), for_each_kind, looks)


def verdict_at(
    look: sequential.Look, last: sequential.Look, figures: Figures, wishes: Wishes
) -> tuple[Verdict, str]:
    """Return the verdict at one look of a trial, and for a failure the figure that it is due to."""
    limits = _limits_of(wishes)
    if look.risk:
        strict = figures(look.risk)
        unproven = [
            name
            for name, limit in limits.items()
            if limit.judge(_estimate_in(strict, name)) is not Fit.FITS
        ]
        if not unproven:
            return Verdict.PASSED, ""
        if look == last:
            return Verdict.FAILED, unproven[0]

    lenient = figures(_RISK_OF_GIVING_UP)
    for name, limit in limits.items():
        figure = _estimate_in(lenient, name)
        if figure is None:
            continue
        if name == KL:
            is_hopeless = _is_hopeless_divergence(figure, look, last, limit.bound)
        else:
            is_mean = name == AGREEMENT and is_a_mean(lenient.get("agreement_measure", ""))
            is_hopeless = _is_hopeless(figure, look, last, limit.bound, is_mean)
        if is_hopeless:
            return Verdict.FAILED, name
    return Verdict.OPEN, ""


def _limits_of(wishes: Wishes) -> dict[str, Limit]:
    """Return the limits on answers, by the names of their figures."""
    limits = {}
    if wishes.max_kl:
        limits[KL] = Limit.at_most(wishes.max_kl)
    if wishes.min_agreement is not None:
        limits[AGREEMENT] = Limit.at_least(wishes.min_agreement)
    if wishes.min_neighbours:
        limits[NEIGHBOURS] = Limit.at_least(wishes.min_neighbours)
    assert limits, "without any limit, every setup would pass"
    return limits


def is_a_mean(agreement_measure: str) -> bool:
    """Return whether an agreement of that name averages likenesses, and counts no equal answers."""
    comparison = comparison_of(agreement_measure)
    return comparison is not None and not comparison.is_discrete


def _estimate_in(readings: Mapping[str, Any], name: str) -> Estimate | None:
    return figure_of(readings.get(name), readings.get(f"{name}_low"), readings.get(f"{name}_high"))


def _is_hopeless(
    figure: Estimate, look: sequential.Look, last: sequential.Look, least: float, is_mean: bool
) -> bool:
    """Return whether all rows would not show ``least``, even if the unseen ones are kind."""
    best = sequential.best_case(figure, look.rows, last.rows)
    if best <= least:
        return True
    if is_mean:  # whose lower end is the mean itself times that of rows which all agree
        return not sequential.can_pass(last.rows, least / best, last.risk)
    return not sequential.can_pass(last.rows, least, last.risk, best)


def _is_hopeless_divergence(
    figure: Estimate, look: sequential.Look, last: sequential.Look, most: float
) -> bool:
    """Return whether all rows would be over ``most``, even if the unseen ones are kind."""
    unseen_rows = last.rows - look.rows
    return (figure.value * look.rows + (figure.low or 0) * unseen_rows) / last.rows > most
