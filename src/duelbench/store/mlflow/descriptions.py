"""The descriptions of runs, in MLflow's Markdown, but without its blocks, which do not wrap."""

import itertools
import re
import shlex

from duelbench.core.results import Result
from duelbench.core.secrecy import without_password
from duelbench.store.address import portable_path, portable_uri
from duelbench.store.mlflow.links import Links

#: The arguments that say where a command writes, with what makes each hold in a copied project.
_TARGETS = {
    "mlflow.tracking_uri": portable_uri,
    "hydra.sweep.dir": portable_path,
    "hydra.run.dir": portable_path,
    "--output": portable_path,
}


def as_text(text: str) -> str:
    """MLflow's Markdown lacks most backslash escapes, and reads HTML."""
    signs = r"[^\w .,;:=/%±'-]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/|^[^\w]"
    return re.sub(signs, lambda sign: f"&#{ord(sign[0])};", " ".join(text.split()))


def _as_code(command: str) -> str:
    longest = max(map(len, re.findall(r"`+", command)), default=0)
    fence, gap = "`" * (longest + 1), " " * bool(longest)
    return f"{fence}{gap}{' '.join(command.splitlines())}{gap}{fence}"


def portable_command(command: str) -> str:
    """Return the command with the places in this project that it writes to as relative paths."""
    try:
        typed = shlex.split(command)
    except ValueError:  # a sweep's plan may have been edited
        return command
    words = []
    for before, word in itertools.pairwise(["", *typed]):
        key, equals, value = word.partition("=")
        if before in _TARGETS:
            word = _TARGETS[before](word)
        elif equals and (relative := _TARGETS.get(key.lstrip("+"))):
            mark = value[:1] if value.startswith(("'", '"')) else ""
            word = f"{key}={mark}{relative(value.strip(mark))}{mark}"
        words.append(word)
    return shlex.join(words)


def of_cell(result: Result, run_id: str, uri: str, links: Links) -> str:
    if timing := result.timing:
        mean, median = (
            f"{ms:,.2f} ms" for ms in (timing.latency_mean_ms, timing.latency_median_ms)
        )
        said = f"A call takes {mean} (mean), or {median} (median)."
        if result.lossy:
            said += f" It is lossy, with {result.agreement_mark}."
    else:
        said = f"Not timed: {result.status}. {result.reason.partition(chr(10))[0][:300]}"
    places = [f"[its sweep]({links.to_sweep(result.sweep)})"]
    if result.rerun_of:
        places.append(f"[its original]({links.to_comparison([result.rerun_of, run_id])})")
    store = f"mlflow.tracking_uri={without_password(uri)}"
    command = shlex.join(["duelbench", "rerun", run_id, store])
    return (
        f"{as_text(said)} See {' and '.join(places)}.\n\n"
        f"To measure it again, in the project's folder: {_as_code(portable_command(command))}"
    )


def of_summary(sweep_id: str, answer: str, command: str, run_id: str, links: Links) -> str:
    return (
        f"See [the report]({links.to_report(run_id)}) and [the runs]({links.to_sweep(sweep_id)}). "
        f"{as_text(answer)}\n\nTo repeat the sweep: {_as_code(portable_command(command))}"
    )
