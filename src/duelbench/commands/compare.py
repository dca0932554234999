"""``duelbench compare OLD NEW``, or ``duelbench compare SWEEP`` for one that has both sides."""

import contextlib
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

from duelbench.commands.arguments import parsed, split_overrides, store_named
from duelbench.core import parsers
from duelbench.core.results import Result
from duelbench.errors import BadInput, DuelbenchError
from duelbench.gate import regression
from duelbench.gate.benchmark_json import json_of
from duelbench.gate.comparison import Comparison
from duelbench.gate.regression import Change, Growth, Limits
from duelbench.report.render import terminal
from duelbench.report.render.markdown import markdown_of_comparison, markdown_of_refusal
from duelbench.store.sources import Source, read_source

_BOTH_SIDES = "git_ref=old,new or python=old,new"


def main(options: Namespace) -> int:
    with errors_in_document(options.format):
        return _compare(options)


@contextlib.contextmanager
def errors_in_document(kind: str) -> Iterator[None]:
    """Print an error as Markdown too, where that format was asked for."""
    try:
        yield
    except DuelbenchError as error:
        if kind == "markdown" and not sys.stdout.isatty():
            sys.stdout.write(markdown_of_refusal(str(error)))
        raise


def _compare(options: Namespace) -> int:
    names, overrides = split_overrides(options.arguments)
    if len(names) not in (1, 2):
        raise BadInput(f"compare takes two sweeps, OLD and NEW, or one sweep over {_BOTH_SIDES}.")
    limits, tracking = limits_in(options), store_named(overrides, "compare")
    sources = [read_source(name, None, tracking) for name in names]
    changes = _changes(names, [source.results for source in sources])
    if limits.outputs and not (len(names) == 1 and "module" in changes[0].result.params):
        raise BadInput(
            f"--fail-on-output-change needs one sweep of a module, over {_BOTH_SIDES}. "
            "Outputs are compared as they are measured, and are not stored."
        )
    return conclude(changes, sources, limits, options.format)


def limits_in(options: Namespace) -> Limits:
    return Limits(
        parsed("--fail-slower-than", options.fail_slower_than, _percentage),
        parsed("--fail-larger-than", options.fail_larger_than, _growth),
        options.fail_on_output_change,
    )


def conclude(
    changes: Sequence[Change], sources: Sequence[Source], limits: Limits, kind: str
) -> int:
    """Print the comparison in that format, and return the exit code."""
    gaps = [gap for source in sources for gap in source.gaps]
    comparison = Comparison(changes, limits, len(sources) == 1, gaps)
    if kind != "table":
        sys.stdout.write((json_of if kind == "json" else markdown_of_comparison)(comparison))
    # A log should say why its job failed, wherever the document goes.
    if kind == "table" or not sys.stdout.isatty():
        terminal.print_comparison(terminal.console_for(stderr=kind != "table"), comparison)
    return comparison.code


def _percentage(text: str) -> float:
    if not (match := re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", text)):
        raise ValueError("Use a percentage with its sign, such as 10%.")
    return float(match[1]) / 100


def _growth(text: str) -> Growth:
    try:
        return (
            Growth(share=_percentage(text)) if "%" in text else Growth(mb=parsers.size(text) / 1e6)
        )
    except ValueError:
        raise ValueError("Use a percentage such as 10%, or a size such as 50MB.") from None


def _changes(names: Sequence[str], sides: Sequence[list[Result]]) -> list[Change]:
    if len(sides) == 1:
        if changes := regression.between_twins(sides[0]):
            return changes
        raise BadInput(
            f"{names[0]} has no cells of a second python= or git_ref=. Name two sweeps: OLD NEW."
        )
    old_ids, new_ids = ({result.sweep for result in side} for side in sides)
    if old_ids == new_ids:
        raise BadInput(f"{names[0]} and {names[1]} hold the same results. Name two sweeps.")
    return regression.between_sweeps(*sides)
