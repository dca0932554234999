"""``duelbench compare OLD NEW``, or ``duelbench compare SWEEP`` for one that has both sides."""

from argparse import Namespace

from duelbench.config.arguments import parsed, split_overrides, store_named
from duelbench.errors import BadInput
from duelbench.gate.output import errors_in_document, print_comparison
from duelbench.gate.sides import BOTH_SIDES, comparison_of
from duelbench.gate.thresholds import Thresholds, parse_growth, parse_percentage
from duelbench.store.sources import read_source


def main(options: Namespace) -> int:
    with errors_in_document(options.format):
        return _compare(options)


def _compare(options: Namespace) -> int:
    names, overrides = split_overrides(options.arguments)
    if len(names) not in (1, 2):
        raise BadInput(f"compare takes two sweeps, OLD and NEW, or one sweep over {BOTH_SIDES}.")
    thresholds = thresholds_in(options)
    tracking = store_named(overrides, "compare")
    sources = [read_source(name, None, tracking) for name in names]
    comparison = comparison_of(names, sources, thresholds)
    print_comparison(comparison, options.format)
    return comparison.judgement.value


def thresholds_in(options: Namespace) -> Thresholds:
    """Parse the ``--fail-...`` flags, which ``compare`` and ``gate`` share."""
    return Thresholds(
        slower=parsed("--fail-slower-than", options.fail_slower_than, parse_percentage),
        larger=parsed("--fail-larger-than", options.fail_larger_than, parse_growth),
        other_outputs=options.fail_on_output_change,
    )
