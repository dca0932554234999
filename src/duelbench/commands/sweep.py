"""``duelbench [-m] KEY=VALUE...``"""

from argparse import Namespace

from duelbench.config import showing
from duelbench.config.planning import Planned, plan_sweep
from duelbench.errors import BadInput
from duelbench.report.render import dry_run
from duelbench.store.address import resolve_uri
from duelbench.sweep.starting import check_cores, print_notes, start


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
    if options.dry_run:
        return preview(planned)
    exit_code, _ = start(planned, options.typed)
    return exit_code


def preview(planned: Planned) -> int:
    """Print what ``--dry-run`` shows of a plan, and return the exit code."""
    resolve_uri(planned.plan.tracking.uri)  # refuses a bad address, as the sweep itself would
    check_cores(planned)
    print_notes(planned)
    print(dry_run.describe(planned.plan))
    return 0
