"""From a measured cell to a folder whose script has been seen to answer as the cell does."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from duelbench.cells import Cell
from duelbench.frameworks import declaration_of
from duelbench.handover import checking, script
from duelbench.handover.target import filling
from duelbench.handover.trial import Trial, trial_for
from duelbench.measure.feeding import Feed, feed_for
from duelbench.measure.pool import Pool, temporary_folder
from duelbench.measure.worker import Worker
from duelbench.media import TEXT
from duelbench.results import Result
from duelbench.worker.replies import Handed, Prepared, Surveyed

#: The loader and Python read these before a script's first line.
_READ_AT_THE_START = ("LD_", "MALLOC_", "PYTHON", "GLIBC_")


@dataclass(frozen=True)
class Handover:
    folder: Path
    head: str
    medium: str
    requirements: list[str]
    checked_rows: int
    notes: list[str]


def refusal_of(cell: Cell) -> str | None:
    if cell.workload.task != "predict":
        return f"it has task={cell.workload.task}, and only task=predict gives answers"
    if not declaration_of(cell.setup).script:
        return f"it has framework={cell.setup.framework}, not torch, ort or openvino"
    if cell.workload.weights != "pretrained":
        return "it has random weights, whose answers mean nothing"
    return None


def hand_over(
    cell: Cell, result: Result, pool: Pool, folder: Path, measured: Sequence[str]
) -> Handover:
    """Raises ``Failure``, and then leaves nothing. ``measured`` are sentences for the README."""
    worker = pool[cell]
    with temporary_folder(pool.scratch) as scratch, filling(folder) as partial:
        medium = worker.open()["medium"]
        if medium == TEXT and result.facts.get("shapes") == "fixed":
            cell = replace(cell, workload=replace(cell.workload, padding="max_length"))
        survey: Surveyed = pool.ask_encoder(cell, "survey", packages=[])
        trial = trial_for(cell.workload, medium, survey, Path(scratch))
        feed, prepared = _prepared(cell, worker, result, trial, pool)
        assert feed.encoded
        answers = feed.answers_from(worker)
        handed = worker.hand_over(partial / "model", feed.every_row)
        worker.retire()
        notes = list(_notes(cell, result, prepared, handed))
        for name, text in script.texts_of(
            cell, handed, [_origin(result), *measured], notes
        ).items():
            (partial / name).write_text(text, "utf-8", "replace")
        timeout_s = pool.limits.timeout_s
        printed = checking.printed_by(partial / "predict.py", trial.lines, cell.setup, timeout_s)
        order = np.argsort(feed.encoded["order"]) if handed["scores"] else ()
        scores = [handed["scores"][place] for place in order]
        checking.check_answers(printed, survey["head"], feed.encoded["classes"], answers, scores)
    requirements = script.requirements_of(handed)
    return Handover(folder, survey["head"], medium, requirements, len(answers), notes)


def _prepared(
    cell: Cell, worker: Worker, result: Result, trial: Trial, pool: Pool
) -> tuple[Feed, Prepared]:
    """For the trial's rows, but with the calibration and the exporter that were measured."""
    calibration = None
    assert worker.opened
    if cell.setup.is_calibrated:
        few = replace(cell, workload=replace(cell.workload, judge_rows=1, time_rows=1))
        calibration = feed_for(few, worker.opened, (few,), pool).calibration
    tried = Cell(trial.workload, replace(cell.setup, dtype="float32"))  # sets no rows aside
    feed = feed_for(tried, worker.opened, (tried,), pool)
    prepared = worker.prepare(feed.timed, feed.checked, calibration)
    if prepared["facts"].get("onnx_exporter") != result.facts.get("onnx_exporter"):
        prepared = worker.reconsider() or prepared
    return feed, prepared


def _origin(result: Result) -> str:
    machine = result.facts.get("hardware.gpu") or result.facts["hardware.cpu"]
    day = f" on {result.measured_at:%Y-%m-%d}" if result.measured_at else ""
    run = f", as the MLflow run {result.run_id}" * bool(result.run_id)
    return f"Measured{day} with {machine}{run}."


def _notes(cell: Cell, result: Result, prepared: Prepared, handed: Handed) -> Iterator[str]:
    """Where the folder may not behave as what was measured."""
    facts, again = result.facts, "To be sure of the figures, measure it again."
    measured_s = result.measured_at.timestamp() if result.measured_at else math.inf
    versions = {f"version.{name}": one for name, one in handed["requirements"].items()}
    if changed := [name for name, one in versions.items() if _differs(facts.get(name), one)]:
        name = changed[0].removeprefix("version.")
        yield f"It was measured with {name} {facts[changed[0]]}, not this release. {again}"
    elif prepared["facts"].get("graph_id") != facts.get("graph_id"):
        yield (
            "This graph is not the file that was measured: the weights, the processor or a "
            f"library have changed since. {again}"
        )
    elif "graph_id" not in facts and (handed["weights_saved_s"] or 0) > measured_s:
        yield f"The checkpoint's weights were saved after it was measured. {again}"
    if method := facts.get("quantization"):
        yield f"The checkpoint is quantised, so also install what {method} needs."
    if early := [name for name in cell.setup.env if name.startswith(_READ_AT_THE_START)]:
        yield f"Set {' and '.join(early)} as in predict.py before Python starts."
    inherited = facts.get("variables", "").split()
    if shell := [one for one in inherited if one.partition("=")[0] not in cell.setup.env]:
        yield f"It was measured with {' '.join(shell)} from the shell. Set that too."


def _differs(measured: str | None, present: str) -> bool:
    return measured is not None and measured.partition("+")[0] != present.partition("+")[0]
