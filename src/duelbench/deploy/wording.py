"""What a hand-over says, in its README and on the terminal, of the cell that was measured."""

from collections.abc import Iterator, Mapping

from duelbench.core.results import Result, percent_of
from duelbench.deploy import identity
from duelbench.deploy.script import Script, plain_version
from duelbench.report.content import digits, likeness
from duelbench.report.content.wording import against_baseline, is_challenger

#: The loader and Python read the variables that begin so before a script's first line.
_READ_AT_THE_START = ("LD_", "MALLOC_", "PYTHON", "GLIBC_")
_MEASURE_AGAIN = "To be sure of the figures, measure it again."


def origin_of(result: Result) -> str:
    """Return a sentence on when and where the result was measured."""
    machine = result.facts.get("hardware.gpu") or result.facts["hardware.cpu"]
    day = f" on {result.measured_at:%Y-%m-%d}" if result.measured_at else ""
    run = f", as the MLflow run {result.run_id}" if result.run_id else ""
    return f"Measured{day} with {machine}{run}."


def figures_of(result: Result) -> list[str]:
    """Return sentences on the result's latency, speed-up and agreement."""
    inputs = "the rows of data" if result.timed_rows else "random inputs"
    sentences = [f"A call on {inputs}: {digits.mean_and_std(result.timed)} ms (mean ± std)."]
    if result.timed.first_token_ms:
        times = digits.token_times(result.timed.first_token_ms, result.later_tokens_per_s)
        sentences.append(f"Of that call: {times}.")
    if is_challenger(result):
        sentences.append(f"Against {result.baseline}: {against_baseline(result)}.")
    was_compared = result.agreement is not None and not result.is_reference
    if result.lossy or was_compared:
        sentences.append(f"Against {result.reference}: {_agreement_of(result)}.")
    return [*sentences, *on_cut_rows(result)]


def _agreement_of(result: Result) -> str:
    if result.agreement_low is None:
        return result.agreement_mark
    words = (
        f"{percent_of(result.agreement or 0)}% agreement on {result.agreement_rows:,.0f} rows, "
        f"and at least {percent_of(result.agreement_low)}%"
    )
    if neighbours := likeness.of_neighbours(result):
        words += f"; it keeps {neighbours}"
    if divergence := likeness.of_kl(result):
        words += f"; its KL divergence is {divergence}"
    return words


def on_cut_rows(result: Result) -> list[str]:
    """Return a sentence on the rows that ``seq_len`` cuts, if it cuts any."""
    if result.recut_rows:
        return [f"Cut rows: {likeness.of_the_cut(result)}."]
    # An earlier release verified nothing, and so did not say what the cut does to the answers.
    if result.cut_rows and result.seq_len and not result.verified_against:
        return [f"seq_len={result.seq_len} cuts {result.cut_rows:,.0f} rows. So does predict.py."]
    return []


def caveats_of(script: Script, facts: Mapping[str, str]) -> list[str]:
    """Return a sentence for each way in which the folder may not behave as what was measured.

    ``facts`` are the tags of the worker that wrote the model's files.
    """
    return [*_on_the_files(script, facts), *_on_the_script(script), *_on_the_environment(script)]


def _on_the_files(script: Script, facts: Mapping[str, str]) -> list[str]:
    """Name the first library whose version has changed, or else a graph that was built anew."""
    for package, version in script.handed["requirements"].items():
        measured = script.result.facts.get(f"version.{package}")
        if measured is not None and plain_version(measured) != plain_version(version):
            return [
                f"It was measured with {package} {measured}, not this release. {_MEASURE_AGAIN}"
            ]
    if identity.is_measured_graph(facts, script.result):
        return []
    return [
        "This graph was built anew from the measured weights, and its file differs. "
        f"{_MEASURE_AGAIN}"
    ]


def _on_the_script(script: Script) -> Iterator[str]:
    if script.was_measured_static and not script.is_static:
        yield f"It was measured compiled for one length, and predict.py takes any. {_MEASURE_AGAIN}"
    if script.keeps_lengths_apart and script.result.padding_share:
        yield (
            "The model hears padding, so predict.py batches only clips of one length. On clips "
            "of many lengths it runs at the speed of batch 1."
        )
    if script.handed["script"]["resizer"] == "torchvision":
        yield (
            "transformers resized the images with torchvision, so predict.py needs that and "
            "PyTorch. To do without it, measure in an environment that has no torchvision."
        )
    if unapplied := script.handed["script"].get("unapplied"):
        yield f"{unapplied[0].upper()}{unapplied[1:]}."
    if script.needs_vnni:
        yield "Its weights have 8 bits, so on an x86 processor without VNNI it refuses to start."


def _on_the_environment(script: Script) -> Iterator[str]:
    """Say what the user has to install or set, because the script cannot."""
    facts, variables = script.result.facts, script.cell.setup.env
    if method := facts.get("quantization"):
        yield f"The checkpoint is quantised, so also install what {method} needs."
    if read_early := [name for name in variables if name.startswith(_READ_AT_THE_START)]:
        yield f"Set {' and '.join(read_early)} as in predict.py before Python starts."
    from_the_shell = [
        assignment
        for assignment in facts.get("variables", "").split()
        if assignment.partition("=")[0] not in variables
    ]
    if from_the_shell:
        yield f"It was measured with {' '.join(from_the_shell)} from the shell. Set that too."
