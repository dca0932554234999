"""The Python interface."""

import sys
import warnings
from pathlib import Path
from typing import Any

from duelbench import cli
from duelbench.config.planning import plan_sweep
from duelbench.core.keys import Tracking
from duelbench.errors import BadInput
from duelbench.report.content.rows import COLUMNS, rows_of
from duelbench.store.sources import read_source
from duelbench.sweep.starting import start


def run(*overrides: str) -> Any:
    """Measure a sweep, as the command does with these arguments, and return ``load_results``.

    A cell that fails is a row with its status. Bad input raises ``BadInput``. Progress and tables
    go to standard error.
    """
    options = cli.parse([str(word) for word in overrides])
    if options.command != "sweep" or options.dry_run or options.cfg or options.info:
        raise BadInput("duelbench.run only measures. For anything else, use the command line.")
    planned = plan_sweep(options.arguments, options.config_dir, options.config_name)
    _, folder = start(planned, options.typed, output=sys.stderr)
    return load_results(folder)


def tune(
    *overrides: str,
    output: str | Path | None = None,
    goal: str | None = None,
    max_p95: str | float | None = None,
    max_p99: str | float | None = None,
    rate: str | float | None = None,
    max_memory: str | int | None = None,
    min_agreement: str | float | None = None,
    min_neighbours: str | float | None = None,
    max_kl: str | float | None = None,
    max_first_token: str | float | None = None,
    minutes: float | None = None,
    price_per_hour: str | float | None = None,
) -> dict[str, Any]:
    """Do what ``duelbench tune`` does, and return what its ``decision.json`` holds.

    Each keyword is the flag of that name; a bare time is in ms. Where nothing fits,
    ``setup`` is None. Bad input raises ``BadInput``. All text goes to standard error.
    """
    # These are slow to import, which a caller who only loads results should not pay for.
    from duelbench.commands.tune import wishes_of
    from duelbench.tuning import tuner

    values = {
        "--output": output,
        "--goal": goal,
        "--max-p95": max_p95,
        "--max-p99": max_p99,
        "--rate": rate,
        "--max-memory": max_memory,
        "--min-agreement": min_agreement,
        "--min-neighbours": min_neighbours,
        "--max-kl": max_kl,
        "--max-first-token": max_first_token,
        "--minutes": minutes,
        "--price-per-hour": price_per_hour,
    }
    flags = [f"{flag}={value}" for flag, value in values.items() if value is not None]
    options = cli.parse(["tune", *map(str, overrides), *flags])
    decision = tuner.tune(
        options.arguments,
        wishes_of(options),
        typed=options.typed,
        config_dirs=options.config_dir,
        output_folder=options.output,
        stream=sys.stderr,
    )
    return decision.document()


def load_results(
    sweep: str | Path | None = None,
    *,
    filter: str | None = None,
    tracking_uri: str | None = None,
    experiment: str | None = None,
    baseline: str | None = None,
) -> Any:
    """Return a pandas DataFrame with the rows of results.csv: one per cell, failures too.

    ``sweep`` is a folder or a sweep's id, and defaults to the latest under ./multirun.
    ``filter`` selects runs from MLflow instead, in its search syntax.
    ``baseline`` is the label of another setup for the speed-ups to be relative to.
    """
    import pandas

    source = read_source(sweep, filter, Tracking(tracking_uri, experiment), baseline)
    for gap in source.gaps:
        warnings.warn(gap, stacklevel=2)
    rows = rows_of(source.results)
    frame = pandas.DataFrame(rows, columns=list(rows[0] if rows else COLUMNS))
    # Empty columns hold NaN and not None, as they do when pandas reads the CSV.
    empty_columns = [name for name in frame if frame[name].isna().all()]
    return frame.astype(dict.fromkeys(empty_columns, float))
