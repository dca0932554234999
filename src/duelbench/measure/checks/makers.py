"""The driver's side of the outside code that a model's users run today."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from duelbench.core.cells import Cell
from duelbench.measure.workers.environment import python_of, threads_of, variables_of
from duelbench.measure.workers.process import Failure, Limits, OutOfTime, Process
from duelbench.protocol.job import Job
from duelbench.protocol.replies import MakersAnswer, MakersAnswered

#: A row, with the ``seq_len`` to cut it at or None for the makers' own limit.
Question = tuple[tuple[str, ...], int | None]

_INSTALL = "in duelbench's checkout run: pip install '.[torch]'"


class NoMakers(Exception):
    """No outside code answered. ``is_curable`` if it exists, and only could not run here."""

    def __init__(self, reason: str, is_curable: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.is_curable = reason, is_curable


class Makers:
    """Remembers every answer, so that one process serves all races of a model."""

    def __init__(self, limits: Limits, scratch: Path) -> None:
        self._limits, self._scratch = limits, scratch
        # Each by the model. The name is that of its outside code.
        self._names: dict[str, str] = {}
        self._answers: dict[str, dict[Question, MakersAnswer]] = {}
        self._refusals: dict[str, NoMakers] = {}

    def answers(self, cell: Cell, questions: Sequence[Question]) -> tuple[str, list[MakersAnswer]]:
        """Return the name of the outside code, and its answers. Raises ``NoMakers``."""
        workload = cell.workload
        model = repr((workload.source, workload.revision, workload.prompt, python_of(cell.setup)))
        known = self._answers.setdefault(model, {})
        new = [question for question in dict.fromkeys(questions) if question not in known]
        if new and model not in self._refusals:
            try:
                reply = self._ask(cell, new)
                self._names[model] = reply["name"]
                known.update(zip(new, reply["answers"], strict=True))
            except NoMakers as refusal:
                self._refusals[model] = refusal
        if model in self._refusals:
            raise self._refusals[model]
        return self._names[model], [known[question] for question in questions]

    def _ask(self, cell: Cell, questions: Sequence[Question]) -> MakersAnswered:
        """In the setup's environment, or if that lacks the code, in duelbench's own."""
        for python in dict.fromkeys([python_of(cell.setup), sys.executable]):
            reply = self._reply_from(python, cell, questions)
            if "status" not in reply:
                return MakersAnswered(name=reply["name"], answers=reply["answers"])
        if reply.get("missing") == "package":
            raise NoMakers(f"{reply['reason']}; {_INSTALL}", is_curable=True)
        raise NoMakers(reply["reason"], is_curable=reply["status"] != "unsupported")

    def _reply_from(self, python: str, cell: Cell, questions: Sequence[Question]) -> dict[str, Any]:
        job = Job.of(
            cell.workload, cell.setup, threads=threads_of(cell.setup), scratch=str(self._scratch)
        )
        variables = variables_of(cell) | {"USE_TORCH": "1", "USE_TF": "0"}
        try:
            process = Process(python, variables, self._limits)
            try:
                process.send("ask_makers", job=asdict(job), questions=questions)
                with self._limits.activities.doing("the makers' own code", "answering a few rows"):
                    return process.receive(0)
            finally:
                process.end()
        except OutOfTime:
            raise
        except Failure as failure:
            return {"status": failure.status, "reason": failure.reason}
