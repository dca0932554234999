"""From a measured cell to a folder whose script has been seen to give the right answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from duelbench.catalog.heads import GENERATION, HEADS, HeadKind, Pairs
from duelbench.catalog.tasks import TASKS
from duelbench.core.abilities import declaration_of, is_exact
from duelbench.core.cells import Cell
from duelbench.core.results import Result, percent_of
from duelbench.deploy import checking, identity, wording
from duelbench.deploy.script import Script
from duelbench.deploy.target import filling
from duelbench.deploy.trial import trial_for
from duelbench.errors import StoreError, one_after_another
from duelbench.measure.checks import agreement, verifying
from duelbench.measure.checks.outputs import reference_for
from duelbench.measure.checks.verifying import Truth
from duelbench.measure.feeding import feed_for, feed_of_sample
from duelbench.measure.scratch import temporary_folder
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure, NoRoom
from duelbench.protocol.replies import Handed, Opened


@dataclass(frozen=True)
class Handover:
    """A folder that was handed over, and what its check showed."""

    folder: Path
    script: Script
    checked_rows: int
    verified_against: str  # the name of the makers' code
    checked_in_words: str
    notes: list[str]  # where the folder may not behave as what was measured


def refusal_of(cell: Cell) -> str | None:
    """Return why such a cell cannot be handed over, or None if it can."""
    if not cell.workload.task_kind.gives_answers:
        answering = [f"task={task.name}" for task in TASKS.values() if task.gives_answers]
        only = one_after_another(answering, "or")
        return f"it has task={cell.workload.task}, and only {only} gives answers"
    if not declaration_of(cell.setup).script:
        return f"it has framework={cell.setup.framework}, not torch, ort or openvino"
    if cell.workload.weights != "pretrained":
        return "it has random weights, whose answers mean nothing"
    return None


def require_decoder(cell: Cell, opened: Opened) -> None:
    """Raise ``Failure`` if the cell generates with any other kind of model than a decoder."""
    if cell.workload.task_kind.generates and opened["kind"] != "decoder":
        reason = f"it is an {opened['kind']}, and only a decoder's generation is handed over"
        raise Failure("unsupported", reason)


def require_makers(truth: Truth) -> None:
    """Raise ``Failure`` if the makers' code could not run here, and the user can cure that.

    Nothing is handed over unchecked for such a reason alone.
    """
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
        identity.check_checkpoint(cell, result)
        with temporary_folder(pool.scratch) as scratch, filling(folder) as partial:
            handing = _Handing(cell, result, pool, Path(scratch))
            return replace(handing.write_and_check(partial, measured), folder=folder)
    except NoRoom as failure:
        raise StoreError(f"cannot write {folder}: {failure.reason}.") from None


class _Handing:
    """The steps of one hand-over. They share a worker, and a few rows that everything answers."""

    def __init__(self, cell: Cell, result: Result, pool: Pool, scratch: Path) -> None:
        """Choose those rows, and get the makers' answers for them."""
        self._cell = cell
        self._result = result
        self._pool = pool
        generates = cell.workload.task_kind.generates
        self._kind = GENERATION if generates else HEADS[result.facts["head"]]
        self._worker = pool[_for_any_length(cell)]
        opened = self._worker.open()
        require_decoder(cell, opened)
        self._medium = opened["medium"]
        self._needs_pairs = _needs_pairs(cell, self._kind, pool)
        self._trial = trial_for(cell.workload, self._medium, self._needs_pairs, scratch)
        trial_cell = replace(cell, workload=self._trial.workload)
        measured_length = int(result.batch_length or 0)
        self._feed = feed_of_sample(
            trial_cell, self._medium, self._trial.rows, pool, measured_length
        )
        self._truth = verifying.truth_for(
            trial_cell, self._feed, pool.makers, self._trial.verified_rows
        )
        require_makers(self._truth)

    def write_and_check(self, folder: Path, measured: Sequence[str]) -> Handover:
        """Write the model and its script, check the script's answers, and write the other files."""
        facts = self._prepare_as_measured()
        identity.check_lossy_files(self._cell, facts, self._result)
        handed = self._worker.hand_over(folder / "model")
        identity.check_checkpoint(self._cell, self._result)  # it may have been saved anew meanwhile
        setups_answers = self._feed.printed_by(self._worker)
        self._verify_in_float32()

        script = self._script_for(handed)
        for name, source in script.programs().items():
            (folder / name).write_text(source, "utf-8", "replace")
        scripts_answers = self._answers_of(folder / "predict.py")
        self._check_against_the_setup(scripts_answers, setups_answers)
        checked_in_words = self._check_against_the_makers(scripts_answers)

        notes = wording.caveats_of(script, facts)
        readme = script.readme(
            [wording.origin_of(self._result), *measured, checked_in_words], notes
        )
        (folder / "README.md").write_text(readme, "utf-8", "replace")
        (folder / "requirements.txt").write_text("\n".join(script.requirements) + "\n")
        return Handover(
            folder=folder,
            script=script,
            checked_rows=len(scripts_answers),
            verified_against=self._truth.name,
            checked_in_words=checked_in_words,
            notes=notes,
        )

    def _prepare_as_measured(self) -> dict[str, str]:
        """Prepare the worker for the trial's rows, and return its tags.

        It gets the calibration and the exporter that were measured.
        """
        worker = self._worker
        calibration = None
        if self._cell.setup.needs_calibration:
            # Only the calibration's rows are needed, so the others are as few as can be.
            workload = replace(self._cell.workload, judge_rows=1, time_rows=1)
            cell = replace(self._cell, workload=workload)
            calibration = feed_for(cell, worker.open(), (cell,), self._pool).calibration
        prepared = worker.prepare(self._feed.timed, self._feed.checked, calibration)
        if prepared["facts"].get("onnx_exporter") != self._result.facts.get("onnx_exporter"):
            prepared = worker.reconsider() or prepared
        assert worker.loaded
        return worker.loaded["facts"] | prepared["facts"]

    def _verify_in_float32(self) -> None:
        """Hold a worker's answers against the makers', and retire the workers.

        A setup that is not exact may differ from the makers, so its reference answers in its place.
        """
        pool, cell = self._pool, _for_any_length(self._cell)
        if not is_exact(cell.setup):
            self._worker.retire()
            cell = reference_for([self._cell])
            if not verifying.needs_verifying(pool, cell, self._feed, self._truth):
                return
            pool[cell].prepare(self._feed.timed, self._feed.checked)
        try:
            verifying.verify(pool, cell, self._feed, self._truth)
        finally:
            pool[cell].retire()

    def _script_for(self, handed: Handed) -> Script:
        return Script(
            cell=self._cell,
            result=self._result,
            kind=self._kind,
            medium=self._medium,
            handed=handed,
            batch_length=self._batch_length(),
            needs_pairs=self._needs_pairs,
        )

    def _batch_length(self) -> int | None:
        """Return the length that every measured batch had, if there was one."""
        workload = self._cell.workload
        if not workload.data and workload.seq_len:
            return workload.seq_len
        assert self._feed.encoded
        length = self._result.batch_length or self._feed.encoded["readings"].get("batch_length")
        return int(length) if length else None

    def _answers_of(self, program: Path) -> list[Any]:
        """Run the script on the trial's rows, and return what it prints."""
        assert self._feed.encoded
        rows = [row if len(row) > 1 else row[0] for row in self._feed.encoded["sample"]]
        return checking.printed_by(program, rows, self._cell, self._pool.limits)

    def _check_against_the_setup(self, answers: Sequence[Any], expected: Sequence[Any]) -> None:
        tolerance = checking.TOLERANCE_OF_ITS_SETUP
        checking.check_answers(answers, expected, "the measured setup", tolerance, self._feed)

    def _check_against_the_makers(self, answers: Sequence[Any]) -> str:
        """Hold the script's answers against the makers', and say in a sentence what that showed."""
        truth = self._truth
        like_the_setup = f"predict.py gave the setup's own answers on {len(answers)} rows"
        if truth.lack:
            return f"{like_the_setup}, but {truth.remark}."
        verified = answers[: self._trial.verified_rows]
        expected = [makers_answer["answer"] for makers_answer in truth.answers]
        if is_exact(self._cell.setup):
            checking.check_answers(verified, expected, truth.name, verifying.TOLERANCE, self._feed)
            return f"{like_the_setup}, and those of {truth.name} on {len(verified)}."
        in_float32 = f"On {len(verified)}, the same code in float32 gave those of {truth.name}"
        if self._kind.is_led_by_reference:  # two texts cannot be compared after they have parted
            pairs = zip(verified, expected, strict=True)
            same = sum(not verifying.difference(ours, theirs, 0) for ours, theirs in pairs)
            return f"{like_the_setup}. {in_float32}, and predict.py wrote the same in {same}."
        share = agreement.agreement_of_printed(self._kind, verified, expected).get("agreement")
        if share is None:
            return f"{like_the_setup}. {in_float32}."
        return f"{like_the_setup}. {in_float32}, and predict.py agreed in {percent_of(share)}%."


def _for_any_length(cell: Cell) -> Cell:
    """Return the cell without ``options.dynamic=false``, unless it pads every row to one length.

    A setup that compiles for one length only could not answer the trial's rows.
    """
    if cell.workload.padding == "max_length" or cell.setup.options.get("dynamic") != "false":
        return cell
    options = {name: value for name, value in cell.setup.options.items() if name != "dynamic"}
    return replace(cell, setup=replace(cell.setup, options=options))


def _needs_pairs(cell: Cell, kind: HeadKind, pool: Pool) -> bool:
    """Return whether it was measured on pairs, or without data, whether it takes nothing else."""
    if cell.workload.data or kind.pairs is Pairs.NEVER:
        return len(cell.workload.columns) == 2
    return bool(pool.ask_encoder(cell, "survey", packages=[])["needs_pairs"])
