"""``duelbench gate BASE_REF KEY=VALUE...``"""

import io
import sys
from argparse import Namespace
from dataclasses import replace

from duelbench.commands.compare import thresholds_in
from duelbench.commands.sweep import preview
from duelbench.config.arguments import split_overrides
from duelbench.core.keys import Tracking
from duelbench.errors import BadInput
from duelbench.gate.comparison import Comparison
from duelbench.gate.output import errors_in_document, print_comparison
from duelbench.gate.plan import plan_gate
from duelbench.gate.regression import between_twins
from duelbench.gate.thresholds import USUAL_SLOWDOWN
from duelbench.store.sources import read_source
from duelbench.sweep import starting


def main(options: Namespace) -> int:
    with errors_in_document(options.format):
        return _gate(options)


def _gate(options: Namespace) -> int:
    refs, overrides = split_overrides(options.arguments)
    if len(refs) != 1:
        given = f", not {' and '.join(refs)}" if refs else ""
        raise BadInput(
            f"gate takes one ref{given}. For example: "
            "duelbench gate main module=net:build inputs=net:example"
        )
    thresholds = thresholds_in(options)
    slower = USUAL_SLOWDOWN if thresholds.slower is None else thresholds.slower
    thresholds = replace(thresholds, slower=slower)
    planned = plan_gate(refs[0], overrides, options.config_dir, slower)
    if options.dry_run:
        return preview(planned)
    # The comparison takes the place of a sweep's usual tables.
    _, folder = starting.start(planned, options.typed, output=io.StringIO())
    from duelbench.sweep.runner import near

    print(f"Sweep: {near(folder)}", file=sys.stderr)
    source = read_source(folder, None, Tracking())
    changes = between_twins(source.results)
    comparison = Comparison(changes, thresholds, is_paired=True, gaps=source.gaps)
    print_comparison(comparison, options.format)
    return comparison.judgement.value
