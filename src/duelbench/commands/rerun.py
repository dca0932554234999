"""``duelbench rerun RUN_ID... | --filter FILTER [KEY=VALUE...]``"""

from argparse import Namespace

from duelbench.commands.sweep import preview
from duelbench.config.arguments import run_id_in, split_overrides
from duelbench.errors import BadInput
from duelbench.sweep.rerunning import rerun_of
from duelbench.sweep.starting import start


def main(options: Namespace) -> int:
    words, overrides = split_overrides(options.arguments)
    typed_ids = [part.lower() for word in words for part in word.split(",") if part]
    if bool(typed_ids) == bool(options.filter):
        raise BadInput(
            "rerun takes either run ids or a filter, such as --filter \"tags.status = 'oom'\"."
        )
    run_ids = [run_id_in(word) for word in typed_ids]
    rerun = rerun_of(
        run_ids, options.filter, overrides, config_dirs=options.config_dir, trust=options.trust
    )
    if options.dry_run:
        return preview(rerun.planned)
    exit_code, _ = start(rerun.planned, options.typed, rerun.originals)
    return exit_code
