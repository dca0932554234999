"""``duelbench tune KEY=VALUE... --output DIR``"""

import sys
import time
from argparse import Namespace
from typing import Any

import psutil

from duelbench.config.arguments import parsed
from duelbench.core import parsers
from duelbench.core.decision import Wishes
from duelbench.deploy.target import free_folder
from duelbench.errors import BadInput
from duelbench.report.render import terminal
from duelbench.store.address import resolve_uri
from duelbench.sweep.starting import check_cores, print_notes
from duelbench.tuning import dry_run
from duelbench.tuning.space import space_of, wishes_for
from duelbench.tuning.tuner import tune

_FEWEST_MINUTES = 1
#: A p99 takes a thousand requests or more, which come no faster than the machine holds.
_MINUTES_FOR_CAPACITY = 15
#: A process that is older than this has done more than its imports before it came to ``tune``.
_LONGEST_START_S = 10


def main(options: Namespace) -> int:
    wishes = wishes_of(options)
    if options.dry_run:
        return _preview(options, wishes)
    decision = tune(
        options.arguments,
        wishes,
        typed=options.typed,
        config_dirs=options.config_dir,
        output_folder=options.output,
        spent_s=_start_up_s(),
    )
    return 0 if decision.pick else 1


def _preview(options: Namespace, wishes: Wishes) -> int:
    """Print the candidates, after refusing whatever the tune itself would refuse at once."""
    if options.output is not None:
        free_folder(options.output)
    space = space_of(options.arguments, options.config_dir, wishes)
    resolve_uri(space.planned.plan.tracking.uri)
    check_cores(space.planned)
    listing = dry_run.listing_of(space, wishes_for(space, wishes))
    print_notes(space.planned)
    terminal.print_listing(terminal.console_for(sys.stdout), listing)
    return 0


def wishes_of(options: Namespace) -> Wishes:
    """Return the goal and the limits that the flags set, with the defaults of every model."""
    memory_bytes = parsed("--max-memory", options.max_memory, parsers.size)
    price = parsed("--price-per-hour", options.price_per_hour, parsers.price)
    goal = _goal_of(options)
    flags: dict[str, Any] = {
        "goal": goal,
        "max_p99_ms": parsed("--max-p99", options.max_p99, parsers.milliseconds),
        "rate_per_s": parsed("--rate", options.rate, parsers.per_second),
        "max_p95_ms": parsed("--max-p95", options.max_p95, parsers.milliseconds),
        "max_memory_mb": None if memory_bytes is None else memory_bytes / 1e6,
        "min_agreement": parsed("--min-agreement", options.min_agreement, parsers.share),
        "min_neighbours": parsed("--min-neighbours", options.min_neighbours, parsers.share),
        "max_kl": parsed("--max-kl", options.max_kl, parsers.positive),
        "max_first_token_ms": parsed(
            "--max-first-token", options.max_first_token, parsers.milliseconds
        ),
        "minutes": minutes_in(options) or (_MINUTES_FOR_CAPACITY if goal == "capacity" else None),
        "price_per_hour": price[0] if price else None,
        "currency": price[1] if price else None,
    }
    return Wishes(**{name: value for name, value in flags.items() if value is not None})


def _goal_of(options: Namespace) -> str | None:
    """Return the goal. The flags that only capacity has choose it, and refuse any other."""
    has_flags_of_capacity = options.max_p99 is not None or options.rate is not None
    goal = options.goal or ("capacity" if has_flags_of_capacity else None)
    if has_flags_of_capacity and goal != "capacity":
        raise BadInput(f"--max-p99 and --rate are for --goal capacity, not {goal}. Leave them out.")
    if goal == "capacity" and options.max_p99 is None:
        raise BadInput("--goal capacity needs a limit. Add one, such as --max-p99 150ms.")
    return goal


def minutes_in(options: Namespace) -> float | None:
    """Return the value of ``--minutes``, if it was given."""
    minutes = parsed("--minutes", options.minutes, parsers.positive)
    if minutes is not None and minutes < _FEWEST_MINUTES:
        raise BadInput(
            f"--minutes {options.minutes} is too short to load and time a model. Use 1 or more."
        )
    return minutes


def _start_up_s() -> float:
    """Return how long this process took to start, which counts against ``--minutes``."""
    age_s = time.time() - psutil.Process().create_time()
    return age_s if 0 < age_s < _LONGEST_START_S else 0
