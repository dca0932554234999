"""``duelbench tune KEY=VALUE... --output DIR``"""

import time
from argparse import Namespace

import psutil

from duelbench.config.arguments import parsed
from duelbench.core import parsers
from duelbench.core.decision import Wishes
from duelbench.errors import BadInput
from duelbench.tuning.tuner import tune

_FEWEST_MINUTES = 1
#: A process that is older than this has done more than its imports before it came to ``tune``.
_LONGEST_START_S = 10


def main(options: Namespace) -> int:
    decision = tune(
        options.arguments,
        wishes_of(options),
        typed=options.typed,
        config_dirs=options.config_dir,
        output_folder=options.output,
        spent_s=_start_up_s(),
    )
    return 0 if decision.pick else 1


def wishes_of(options: Namespace) -> Wishes:
    """Return the goal and the limits that the flags set, with the defaults for the rest."""
    memory_bytes = parsed("--max-memory", options.max_memory, parsers.size)
    flags = {
        "goal": options.goal,
        "max_p95_ms": parsed("--max-p95", options.max_p95, parsers.milliseconds),
        "max_memory_mb": None if memory_bytes is None else memory_bytes / 1e6,
        "min_agreement": parsed("--min-agreement", options.min_agreement, parsers.share),
        "min_neighbours": parsed("--min-neighbours", options.min_neighbours, parsers.share),
        "minutes": parsed("--minutes", options.minutes, parsers.positive),
        "price_per_hour": parsed("--price-per-hour", options.price_per_hour, parsers.positive),
    }
    wishes = Wishes(**{name: value for name, value in flags.items() if value is not None})
    if wishes.minutes < _FEWEST_MINUTES:
        raise BadInput(
            f"--minutes {options.minutes} is too short to load and time a model. Use 1 or more."
        )
    return wishes


def _start_up_s() -> float:
    """Return how long this process took to start, which counts against ``--minutes``."""
    age_s = time.time() - psutil.Process().create_time()
    return age_s if 0 < age_s < _LONGEST_START_S else 0
