"""``duelbench [-m] KEY=VALUE...``"""

from argparse import Namespace
from typing import TYPE_CHECKING

from duelbench.config import showing
from duelbench.config.planning import Planned, plan_sweep
from duelbench.errors import BadInput
from duelbench.report.render import dry_run
from duelbench.store.address import resolve_uri
from duelbench.sweep.starting import print_notes, start

if TYPE_CHECKING:
    pass


def main(options: Namespace) -> int:
    if options.package and not options.cfg:
        raise BadInput("--package picks a part of what --cfg prints. Add --cfg job.")
    if options.info:
        showing.print_info(options.info, options.arguments, options.config_dir, options.config_name)
        return 0
    planned = plan_sweep(options.arguments, options.config_dir, options.config_name)
    if options.cfg:
        print(showing.configs(planned, options.cfg, options.package, options.resolve), end="")
        return 0
    return preview(planned) if options.dry_run else start(planned, options.typed)[0]


def preview(planned: Planned) -> int:
    resolve_uri(planned.plan.tracking.uri)
    print_notes(planned)
    print(dry_run.describe(planned.plan))
    return 0
