"""``duelbench ui [SWEEP | RUN_ID]``"""

from argparse import Namespace

from duelbench.config.arguments import one_sweep
from duelbench.ui.showing import show


def main(options: Namespace) -> int:
    name, tracking = one_sweep(options.arguments, "ui")
    show(name, tracking, options.port)
    return 0
