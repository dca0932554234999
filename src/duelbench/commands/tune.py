"""``duelbench tune KEY=VALUE... --output DIR``"""

import time
from argparse import Namespace

import psutil

from duelbench.commands.arguments import parsed
from duelbench.core import parsers
from duelbench.core.decision import Wishes
from duelbench.errors import BadInput
from duelbench.tuning.tuner import tune

_FEWEST_MINUTES = 1


def main(options: Namespace) -> int:
    age_s = time.time() - psutil.Process().create_time()
    # A process that is older than its imports has done something else first.
    return 0 if tune(options, wishes_of(options), age_s if 0 < age_s < 10 else 0).pick else 1


def wishes_of(options: Namespace) -> Wishes:
    memory = parsed("--max-memory", options.max_memory, parsers.size)
    given = {
        "goal": options.goal,
        "max_p95_ms": parsed("--max-p95", options.max_p95, parsers.milliseconds),
        "max_memory_mb": memory and memory / 1e6,
        "min_agreement": parsed("--min-agreement", options.min_agreement, parsers.share),
        "min_neighbours": parsed("--min-neighbours", options.min_neighbours, parsers.share),
        "minutes": parsed("--minutes", options.minutes, parsers.positive),
        "price_per_hour": parsed("--price-per-hour", options.price_per_hour, parsers.positive),
    }
    wishes = Wishes(**{name: value for name, value in given.items() if value is not None})
    if wishes.minutes < _FEWEST_MINUTES:
        raise BadInput(
            f"--minutes {options.minutes} is too short to load and time a model. Use 1 or more."
        )
    return wishes
