"""From a measured cell to a folder whose script has been seen to give the right answers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from duelbench.catalog.heads import HEADS, HeadKind, Pairs
from duelbench.core.abilities import declaration_of, is_exact
from duelbench.core.cells import Cell
from duelbench.core.results import Result, percent_of
from duelbench.deploy import checking, identity
from duelbench.deploy.script import Script
from duelbench.deploy.target import filling
from duelbench.deploy.trial import Trial, trial_for
from duelbench.errors import StoreError
from duelbench.measure.checks import agreement, verifying
from duelbench.measure.checks.outputs import reference_for
from duelbench.measure.checks.verifying import Truth
from duelbench.measure.feeding import Feed, feed_for, feed_of_sample
from duelbench.measure.scratch import temporary_folder
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure, NoRoom
from duelbench.measure.workers.worker import Worker
from duelbench.protocol.replies import Handed

#: The loader and Python read these before a script's first line.
_READ_AT_THE_START = ("LD_", "MALLOC_", "PYTHON", "GLIBC_")


@dataclass(frozen=True)
class Handover:
    folder: Path
    script: Script
    checked_rows: int
    verified_against: str
    checked_in_words: str
    notes: list[str]


def refusal_of(cell: Cell) -> str | None:
    if cell.workload.task != "predict":
        return f"it has task={cell.workload.task}, and only task=predict gives answers"
    if not declaration_of(cell.setup).script:
        return f"it has framework={cell.setup.framework}, not torch, ort or openvino"
    if cell.workload.weights != "pretrained":
        return "it has random weights, whose answers mean nothing"
    return None


def require_makers(truth: Truth) -> None:
    """Nothing is handed over unchecked only because the outside code could not run here."""
    if truth.lack and truth.lack.is_curable:
        raise Failure("unavailable", truth.remark)


def hand_over(
    cell: Cell, result: Result, pool: Pool, folder: Path, measured: Sequence[str]
) -> Handover:
    """Write the cell's model and script into ``folder``, or else leave nothing there.

    Raises ``Failure`` if the setup is at fault, and ``StoreError`` if the folder or a disk is.
    ``measured`` are sentences for the README.
    """
    try:
        return _write_and_check(cell, result, pool, folder, measured)
    except NoRoom as failure:
        raise StoreError(f"cannot write {folder}: {failure.reason}.") from None


def _write_and_check(
    cell: Cell, result: Result, pool: Pool, folder: Path, measured: Sequence[str]
) -> Handover:
    identity.check_checkpoint(cell, result)
    kind, worker = HEADS[result.facts["head"]], pool[_for_any_length(cell)]
    with temporary_folder(pool.scratch) as scratch, filling(folder) as partial:
        medium = worker.open()["medium"]
        has_pairs = _has_pairs(cell, kind, pool)
        trial = trial_for(cell.workload, medium, has_pairs, Path(scratch))
        tried = replace(cell, workload=trial.workload)
        feed = feed_of_sample(tried, medium, trial.rows, pool, int(result.batch_length or 0))
        truth = verifying.truth_for(tried, feed, pool.makers, trial.verified)
        require_makers(truth)
        facts = _prepare(cell, worker, result, feed, pool)
        identity.check_lossy_files(cell, facts, result)
        handed = worker.hand_over(partial / "model")
        identity.check_checkpoint(cell, result)  # which may have been saved again meanwhile
        own_answers = feed.printed_by(worker)
        _verify_in_float32(cell, worker, feed, truth, pool)
        batch_length = _batch_length(cell, result, feed)
        script = Script(cell, result, kind, medium, handed, batch_length, has_pairs)
        (partial / "predict.py").write_text(script.program(), "utf-8", "replace")
        printed = _printed(partial / "predict.py", feed, cell, pool)
        tolerance = checking.TOLERANCE_OF_ITS_SETUP
        checking.check_answers(printed, own_answers, "the measured setup", tolerance, feed)
        checked = _against_the_makers(printed, truth, trial, feed, cell, kind)
        notes = list(_notes(cell, result, facts, handed, script))
        readme = script.readme([_origin(result), *measured, checked], notes)
        (partial / "README.md").write_text(readme, "utf-8", "replace")
        (partial / "requirements.txt").write_text("\n".join([*script.requirements, ""]))
    return Handover(folder, script, len(printed), truth.name, checked, notes)


def _for_any_length(cell: Cell) -> Cell:
    """A setup that compiles for one length only could not answer the trial's rows."""
    if cell.workload.padding == "max_length" or cell.setup.options.get("dynamic") != "false":
        return cell
    options = {name: value for name, value in cell.setup.options.items() if name != "dynamic"}
    return replace(cell, setup=replace(cell.setup, options=options))


def _has_pairs(cell: Cell, kind: HeadKind, pool: Pool) -> bool:
    """Whether it was measured on pairs, or without data, is a model that takes nothing else."""
    if cell.workload.data or kind.pairs is Pairs.NEVER:
        return len(cell.workload.columns) == 2
    return bool(pool.ask_encoder(cell, "survey", packages=[])["needs_pairs"])


def _batch_length(cell: Cell, result: Result, feed: Feed) -> int | None:
    """Return the length that every measured batch had, if there was one."""
    assert feed.encoded
    if not cell.workload.data and cell.workload.seq_len:
        return cell.workload.seq_len
    length = result.batch_length or feed.encoded["readings"].get("batch_length")
    return int(length) if length else None


def _prepare(cell: Cell, worker: Worker, result: Result, feed: Feed, pool: Pool) -> dict[str, str]:
    """For the trial's rows, with the calibration and the exporter that were measured.

    Returns the worker's tags.
    """
    calibration = None
    if cell.setup.precision.needs_calibration:
        few = replace(cell, workload=replace(cell.workload, judge_rows=1, time_rows=1))
        calibration = feed_for(few, worker.open(), (few,), pool).calibration
    prepared = worker.prepare(feed.timed, feed.checked, calibration)
    if prepared["facts"].get("onnx_exporter") != result.facts.get("onnx_exporter"):
        prepared = worker.reconsider() or prepared
    assert worker.loaded
    return worker.loaded["facts"] | prepared["facts"]


def _verify_in_float32(cell: Cell, worker: Worker, feed: Feed, truth: Truth, pool: Pool) -> None:
    """A lossy setup may differ from the makers, so its reference answers in its place."""
    if not (is_exact(cell.setup) or truth.lack):
        worker.retire()
        worker = pool[reference_for([cell])]
        worker.prepare(feed.timed, feed.checked)
    try:
        verifying.verify(worker, feed, truth)
    finally:
        worker.retire()


def _printed(program: Path, feed: Feed, cell: Cell, pool: Pool) -> list[Any]:
    assert feed.encoded
    rows = [row if len(row) > 1 else row[0] for row in feed.encoded["sample"]]
    return checking.printed_by(program, rows, cell.setup, pool.limits)


def _against_the_makers(
    printed: Sequence[Any], truth: Truth, trial: Trial, feed: Feed, cell: Cell, kind: HeadKind
) -> str:
    """Hold the script's answers against the makers', and say in a sentence what that showed."""
    own = f"predict.py gave the setup's own answers on {len(printed)} rows"
    if truth.lack:
        return f"{own}, but {truth.remark}."
    ours, theirs = printed[: trial.verified], [one["answer"] for one in truth.answers]
    if is_exact(cell.setup):
        checking.check_answers(ours, theirs, truth.name, verifying.TOLERANCE, feed)
        return f"{own}, and those of {truth.name} on {len(ours)}."
    said = f"{own}. On {len(ours)}, the same code in float32 gave those of {truth.name}"
    share = agreement.agreement_of_printed(kind, ours, theirs).get("agreement")
    return said + ("." if share is None else f", and predict.py agreed in {percent_of(share)}%.")


def _origin(result: Result) -> str:
    machine = result.facts.get("hardware.gpu") or result.facts["hardware.cpu"]
    day = f" on {result.measured_at:%Y-%m-%d}" if result.measured_at else ""
    run = f", as the MLflow run {result.run_id}" * bool(result.run_id)
    return f"Measured{day} with {machine}{run}."


def _notes(
    cell: Cell, result: Result, present: Mapping[str, str], handed: Handed, script: Script
) -> Iterator[str]:
    """Where the folder may not behave as what was measured."""
    facts, again = result.facts, "To be sure of the figures, measure it again."
    versions = {f"version.{name}": one for name, one in handed["requirements"].items()}
    if changed := [name for name, one in versions.items() if _differs(facts.get(name), one)]:
        name = changed[0].removeprefix("version.")
        yield f"It was measured with {name} {facts[changed[0]]}, not this release. {again}"
    elif not identity.is_measured_graph(present, result):
        yield f"This graph was built anew from the measured weights, and its file differs. {again}"
    if script.was_measured_static and not script.is_static:
        yield f"It was measured compiled for one length, and predict.py takes any. {again}"
    if script.keeps_lengths_apart and result.padding_share:
        yield (
            "The model hears padding, so predict.py batches only clips of one length. On clips "
            "of many lengths it runs at the speed of batch 1."
        )
    if script.needs_vnni:
        yield "Its weights have 8 bits, so on an x86 processor without VNNI it refuses to start."
    if method := facts.get("quantization"):
        yield f"The checkpoint is quantised, so also install what {method} needs."
    if early := [name for name in cell.setup.env if name.startswith(_READ_AT_THE_START)]:
        yield f"Set {' and '.join(early)} as in predict.py before Python starts."
    inherited = facts.get("variables", "").split()
    if shell := [one for one in inherited if one.partition("=")[0] not in cell.setup.env]:
        yield f"It was measured with {' '.join(shell)} from the shell. Set that too."


def _differs(measured: str | None, present: str) -> bool:
    return measured is not None and measured.partition("+")[0] != present.partition("+")[0]
