"""The driver's side of the outside code that a model's users run today."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from duelbench.catalog.transformers4 import ADDING_COMMAND
from duelbench.core.cells import Cell
from duelbench.core.installing import cure_by_installing
from duelbench.core.keys import Setup
from duelbench.measure.workers.environment import threads_of, variables_of
from duelbench.measure.workers.interpreters import python_for_rows, transformers_4_python
from duelbench.measure.workers.process import Failure, Limits, OutOfTime, Process
from duelbench.protocol.job import Job
from duelbench.protocol.replies import MakersAnswer, MakersAnswered

#: A row, with the ``seq_len`` to cut it at or None for the makers' own limit.
Question = tuple[tuple[str, ...], int | None]


class NoMakers(Exception):
    """No outside code answered. That is curable if such code exists, but could not run here."""

    def __init__(self, reason: str, is_curable: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.is_curable = is_curable


@dataclass
class _Remembered:
    """What one model's makers' code has said so far."""

    code_name: str = ""
    answers: dict[Question, MakersAnswer] = field(default_factory=dict)
    refusal: NoMakers | None = None


class Makers:
    """Asks the makers' code. It remembers every answer, so one process serves a model's races."""

    def __init__(self, limits: Limits, scratch: Path) -> None:
        self._limits = limits
        self._scratch = scratch
        self._by_model: dict[str, _Remembered] = {}

    def answers(self, cell: Cell, questions: Sequence[Question]) -> tuple[str, list[MakersAnswer]]:
        """Return the name of the outside code, and its answers, or raise ``NoMakers``."""
        workload = cell.workload
        asked = (workload.task, workload.prompt, workload.chat, workload.new_tokens)
        model = repr((workload.source, workload.revision, asked, python_for_rows(cell)))
        remembered = self._by_model.setdefault(model, _Remembered())
        if remembered.refusal:
            raise remembered.refusal
        distinct = dict.fromkeys(questions)
        unanswered = [question for question in distinct if question not in remembered.answers]
        if unanswered:
            try:
                reply = self._ask(cell, unanswered)
            except NoMakers as refusal:
                remembered.refusal = refusal
                raise
            remembered.code_name = reply["name"]
            remembered.answers.update(zip(unanswered, reply["answers"], strict=True))
        return remembered.code_name, [remembered.answers[question] for question in questions]

    def _ask(self, cell: Cell, questions: Sequence[Question]) -> MakersAnswered:
        """Ask where the rows are tokenised, and if no answer comes there, in duelbench's Python.

        A pipeline that transformers 5 has dropped is asked in transformers 4.
        """
        for python in dict.fromkeys([python_for_rows(cell), sys.executable]):
            reply = self._reply_from(python, cell, questions)
            if "status" not in reply:
                break
        if reply.get("missing") == "pipeline":
            older = transformers_4_python(Setup())
            if not older:
                raise NoMakers(f"{reply['reason']}; for 4's, run `{ADDING_COMMAND}`")
            reply = self._reply_from(older, cell, questions)
        if "status" not in reply:
            return MakersAnswered(name=reply["name"], answers=reply["answers"])
        if reply.get("missing") == "package":
            raise NoMakers(f"{reply['reason']}; {cure_by_installing('torch')}", is_curable=True)
        raise NoMakers(reply["reason"], is_curable=reply["status"] != "unsupported")

    def _reply_from(self, python: str, cell: Cell, questions: Sequence[Question]) -> dict[str, Any]:
        """Start a process, and return its reply, or the status and the reason of its failure."""
        job = Job.of(
            cell.workload, cell.setup, threads=threads_of(cell.setup), scratch=str(self._scratch)
        )
        variables = variables_of(cell) | {"USE_TORCH": "1", "USE_TF": "0"}
        try:
            process = Process(python, variables, self._limits)
            try:
                process.send(
                    "ask_makers",
                    job=asdict(job),
                    questions=questions,
                    new_tokens=cell.workload.new_tokens,
                )
                with self._limits.activities.doing("the makers' own code", "answering a few rows"):
                    return process.receive(0)
            finally:
                process.end()
        except OutOfTime:
            raise
        except Failure as failure:
            return {"status": failure.status, "reason": failure.reason}
