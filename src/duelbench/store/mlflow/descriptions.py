"""The descriptions of runs, in MLflow's Markdown. They have no code blocks, which do not wrap."""

import itertools
import re
import shlex

from duelbench.core.results import Result
from duelbench.core.secrecy import without_password
from duelbench.store.address import portable_path, portable_uri
from duelbench.store.mlflow.links import Links

#: The arguments that say where a command writes, with what makes each hold in a copied project.
_MAKE_PORTABLE = {
    "mlflow.tracking_uri": portable_uri,
    "hydra.sweep.dir": portable_path,
    "hydra.run.dir": portable_path,
    "--output": portable_path,
}
#: What Markdown or HTML could take for markup.
_MARKUP = re.compile(
    r"[^\w .,;:=/%±'-]"  # any unusual sign
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore that is not between two letters or digits
    r"|(?<=:)/"  # the slash that would make an address a link
    r"|^[^\w]"  # any sign at the start
)
_LONGEST_REASON = 300


def as_text(text: str) -> str:
    """Return the text on one line, escaped so that MLflow shows it as it is.

    MLflow's Markdown lacks most backslash escapes and reads HTML, so this uses HTML's entities.
    """
    return _MARKUP.sub(lambda sign: f"&#{ord(sign[0])};", " ".join(text.split()))


def _as_code(command: str) -> str:
    """Return the command as inline code, between more backticks than it has in a row."""
    line = " ".join(command.splitlines())
    most_backticks = max(map(len, re.findall(r"`+", line)), default=0)
    if not most_backticks:
        return f"`{line}`"
    fence = "`" * (most_backticks + 1)
    return f"{fence} {line} {fence}"


def portable_command(command: str) -> str:
    """Return the command with the places in this project that it writes to as relative paths."""
    try:
        words = shlex.split(command)
    except ValueError:  # a sweep's plan may have been edited
        return command
    pairs = itertools.pairwise(["", *words])
    return shlex.join(_portable_word(word, previous) for previous, word in pairs)


def _portable_word(word: str, previous: str) -> str:
    """Make a place portable, whether it follows its flag or stands in ``key=value``."""
    if previous in _MAKE_PORTABLE:
        return _MAKE_PORTABLE[previous](word)
    key, equals, value = word.partition("=")
    make_portable = _MAKE_PORTABLE.get(key.lstrip("+"))
    if not equals or not make_portable:
        return word
    quote = value[0] if value.startswith(("'", '"')) else ""
    return f"{key}={quote}{make_portable(value.strip(quote))}{quote}"


def of_cell(result: Result, run_id: str, uri: str, links: Links) -> str:
    """Return the description of a cell's run: its outcome, links, and how to measure it again."""
    see_also = [f"[its sweep]({links.to_sweep(result.sweep)})"]
    if result.rerun_of:
        see_also.append(f"[its original]({links.to_comparison([result.rerun_of, run_id])})")
    store = f"mlflow.tracking_uri={without_password(uri)}"
    command = shlex.join(["duelbench", "rerun", run_id, store])
    return (
        f"{as_text(_outcome_of(result))} See {' and '.join(see_also)}.\n\n"
        f"To measure it again, in the project's folder: {_as_code(portable_command(command))}"
    )


def _outcome_of(result: Result) -> str:
    timing = result.timing
    if not timing:
        first_line = result.reason.partition("\n")[0]
        return f"Not timed: {result.status}. {first_line[:_LONGEST_REASON]}"
    outcome = (
        f"A call takes {timing.latency_mean_ms:,.2f} ms (mean), "
        f"or {timing.latency_median_ms:,.2f} ms (median)."
    )
    if result.lossy:
        outcome += f" It is lossy, with {result.agreement_mark}."
    return outcome


def of_summary(sweep_id: str, answer: str, command: str, run_id: str, links: Links) -> str:
    """Return the description of a sweep's summary run: links, its answer and its command."""
    return (
        f"See [the report]({links.to_report(run_id)}) and [the runs]({links.to_sweep(sweep_id)}). "
        f"{as_text(answer)}\n\nTo repeat the sweep: {_as_code(portable_command(command))}"
    )
