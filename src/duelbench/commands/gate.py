"""``duelbench gate BASE_REF KEY=VALUE...``"""

import io
import sys
from argparse import Namespace
from dataclasses import replace

from duelbench.commands.arguments import split_overrides
from duelbench.commands.compare import conclude, errors_in_document, limits_in
from duelbench.commands.sweep import preview
from duelbench.core.keys import Tracking
from duelbench.errors import BadInput
from duelbench.gate import regression
from duelbench.gate.plan import plan_gate
from duelbench.store.sources import read_source
from duelbench.sweep import starting

_USUAL_THRESHOLD = 0.10


def main(options: Namespace) -> int:
    with errors_in_document(options.format):
        return _gate(options)


def _gate(options: Namespace) -> int:
    refs, overrides = split_overrides(options.arguments)
    if len(refs) != 1:
        given = f", not {' and '.join(refs)}" * bool(refs)
        raise BadInput(
            f"gate takes one ref{given}. For example: "
            "duelbench gate main module=net:build inputs=net:example"
        )
    limits = limits_in(options)
    threshold = _USUAL_THRESHOLD if limits.slower is None else limits.slower
    planned = plan_gate(refs[0], overrides, options.config_dir, threshold)
    if options.dry_run:
        return preview(planned)
    # The comparison takes the place of a sweep's usual tables.
    _, folder = starting.start(planned, options.typed, output=io.StringIO())
    from duelbench.sweep.runner import near

    print(f"Sweep: {near(folder)}", file=sys.stderr)
    source = read_source(folder, None, Tracking())
    changes = regression.between_twins(source.results)
    return conclude(changes, [source], replace(limits, slower=threshold), options.format)
