"""``duelbench resume [SWEEP_DIR]``"""

import os
from argparse import Namespace
from pathlib import Path

from duelbench.config.arguments import one_sweep
from duelbench.config.launcher import is_about_launcher
from duelbench.core.keys import Tracking
from duelbench.errors import BadInput
from duelbench.store.folder.finding import is_tune, latest_tune
from duelbench.sweep.resuming import resume


def main(options: Namespace) -> int:
    launcher_overrides = [word for word in options.arguments if is_about_launcher(word)]
    other_words = [word for word in options.arguments if not is_about_launcher(word)]
    folder, tracking = one_sweep(other_words, "resume")
    if home := _unsettled_tune(folder):
        if launcher_overrides:
            raise BadInput("a tune measures where it is started. Leave out hydra/launcher.")
        return _go_on_with_tune(home, tracking, options)
    if options.minutes is not None or options.output is not None:
        raise BadInput(
            "--minutes and --output are for a tune that has left something open, and this is a "
            "sweep, or a tune that is settled. Leave them out."
        )
    return resume(
        folder,
        tracking,
        launcher_overrides=launcher_overrides,
        config_dirs=options.config_dir,
        trust=options.trust,
        allow_mixed=options.allow_mixed,
    )


def _unsettled_tune(folder: str | None) -> Path | None:
    """Return the folder of the tune that is meant, if one is and it has work left.

    The folder of one of its races means only that race, which is a sweep.
    """
    home = Path(os.path.expanduser(folder)) if folder else latest_tune()
    if not home or not is_tune(home):
        return None
    from duelbench.tuning.home import TuneFile  # slow to import, which a sweep should not pay for

    home = Path(os.path.abspath(home))
    return None if TuneFile.open(home).state.is_settled else home


def _go_on_with_tune(home: Path, tracking: Tracking, options: Namespace) -> int:
    from duelbench.commands.tune import minutes_in
    from duelbench.tuning.resuming import resume_tune

    decision = resume_tune(
        home,
        tracking,
        minutes=minutes_in(options),
        output_folder=options.output,
        trust=options.trust,
        allow_mixed=options.allow_mixed,
    )
    return 0 if decision.pick else 1
