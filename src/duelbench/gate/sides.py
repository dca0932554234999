"""Find the old side and the new side in stored sweeps, or refuse sweeps that have none."""

from collections.abc import Sequence

from duelbench.errors import BadInput
from duelbench.gate import regression
from duelbench.gate.comparison import Comparison
from duelbench.gate.thresholds import Thresholds
from duelbench.report.content.sections import is_of_a_module
from duelbench.store.sources import Source

#: The overrides that give one sweep both sides.
BOTH_SIDES = "git_ref=old,new or python=old,new"
_OUTPUTS_NEED_TWINS = (
    f"--fail-on-output-change needs one sweep of a module, over {BOTH_SIDES}. "
    "Outputs are compared as they are measured, and are not stored."
)


def comparison_of(
    names: Sequence[str], sources: Sequence[Source], thresholds: Thresholds
) -> Comparison:
    """Compare the twins of one sweep, or an old sweep with a new one.

    ``names`` are what the user called the sources.
    """
    if len(sources) == 1:
        return _of_twins(names[0], sources[0], thresholds)
    old, new = sources
    if {result.sweep for result in old.results} == {result.sweep for result in new.results}:
        raise BadInput(f"{names[0]} and {names[1]} hold the same results. Name two sweeps.")
    if thresholds.other_outputs:
        raise BadInput(_OUTPUTS_NEED_TWINS)
    changes = regression.between_sweeps(old.results, new.results)
    return Comparison(changes, thresholds, is_paired=False, gaps=[*old.gaps, *new.gaps])


def _of_twins(name: str, source: Source, thresholds: Thresholds) -> Comparison:
    changes = regression.between_twins(source.results)
    if not changes:
        raise BadInput(
            f"{name} has no cells of a second python= or git_ref=. Name two sweeps: OLD NEW."
        )
    if thresholds.other_outputs and not is_of_a_module(changes[0].result):
        raise BadInput(_OUTPUTS_NEED_TWINS)
    return Comparison(changes, thresholds, is_paired=True, gaps=source.gaps)
