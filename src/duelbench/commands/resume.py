"""``duelbench resume [SWEEP_DIR]``"""

from argparse import Namespace

from duelbench.commands.arguments import one_sweep
from duelbench.config import launcher
from duelbench.sweep.resuming import resume


def main(options: Namespace) -> int:
    overrides = list(filter(launcher.is_about_launcher, options.arguments))
    folder, tracking = one_sweep([a for a in options.arguments if a not in overrides], "resume")
    return resume(folder, tracking, overrides, options)
