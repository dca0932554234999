"""The descriptions of runs, in MLflow's Markdown, but without its blocks, which do not wrap."""

import re
import shlex

from duelbench.results import Result
from duelbench.secrecy import without_password
from duelbench.store.links import Links


def as_text(text: str) -> str:
    """MLflow's Markdown lacks most backslash escapes, and reads HTML."""
    signs = r"[^\w .,;:=/%±'-]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/|^[^\w]"
    return re.sub(signs, lambda sign: f"&#{ord(sign[0])};", " ".join(text.split()))


def _as_code(command: str) -> str:
    longest = max(map(len, re.findall(r"`+", command)), default=0)
    fence, gap = "`" * (longest + 1), " " * bool(longest)
    return f"{fence}{gap}{' '.join(command.splitlines())}{gap}{fence}"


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
    command = ["duelbench", "rerun", run_id, f"mlflow.tracking_uri={without_password(uri)}"]
    return (
        f"{as_text(said)} See {' and '.join(places)}.\n\n"
        f"To measure it again: {_as_code(shlex.join(command))}"
    )


def of_summary(sweep_id: str, answer: str, command: str, run_id: str, links: Links) -> str:
    return (
        f"See [the report]({links.to_report(run_id)}) and [the runs]({links.to_sweep(sweep_id)}). "
        f"{as_text(answer)}\n\nTo repeat the sweep: {_as_code(command)}"
    )
