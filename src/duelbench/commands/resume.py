"""``duelbench resume [SWEEP_DIR]``"""

from argparse import Namespace

from duelbench.config.arguments import one_sweep
from duelbench.config.launcher import is_about_launcher
from duelbench.sweep.resuming import resume


def main(options: Namespace) -> int:
    launcher_overrides = [word for word in options.arguments if is_about_launcher(word)]
    other_words = [word for word in options.arguments if not is_about_launcher(word)]
    folder, tracking = one_sweep(other_words, "resume")
    return resume(
        folder,
        tracking,
        launcher_overrides=launcher_overrides,
        config_dirs=options.config_dir,
        trust=options.trust,
        allow_mixed=options.allow_mixed,
    )
