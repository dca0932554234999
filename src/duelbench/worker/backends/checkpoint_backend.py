"""What the built-in backends of a checkpoint share: one table from each task to its program."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from duelbench.catalog.tasks import Task
from duelbench.core.inputs import Inputs, without_asides
from duelbench.errors import one_after_another
from duelbench.protocol.job import Job
from duelbench.worker.backend import Architecture, Array, Backend, Program, Unsupported
from duelbench.worker.checkpoint import Checkpoint

ProgramClass = Callable[..., Program]


@dataclass
class _Request:
    """Inputs that are more than bare token ids, on their way through ``prepare``."""

    inputs: Inputs
    #: What ``prepare`` is given in place of ids: the first batch's tokens, pixels or sound.
    stand_in: Array
    #: The program that was made for all of the inputs.
    program: Program | None = None


class CheckpointBackend(Backend):
    """A backend whose every program is made in ``prepare``, whatever its inputs.

    So a subclass that overrides only ``prepare`` is never bypassed. If it adjusts the program that
    it gets from ``super()``, it runs all that its parent does. If it makes one of its own from the
    ids, it is refused anything but one batch of them.
    """

    #: The program of each task that it runs.
    programs: ClassVar[Mapping[Task, ProgramClass]]
    checkpoint: Checkpoint
    _request: _Request | None = None

    def __init__(self, job: Job) -> None:
        # A subclass outside the package has no declaration that would have refused the task.
        if job.task_kind not in self.programs:
            runs = one_after_another([f"task={task.name}" for task in self.programs], "and")
            raise Unsupported(f"{type(self).__name__} runs {runs}, not task={job.task}")
        super().__init__(job)

    @abstractmethod
    def make_program(self, program_class: ProgramClass, inputs: Inputs) -> Program:
        """Call one of the classes in ``programs``, with the loaded model and these inputs."""

    def architecture(self) -> Architecture:
        return self.checkpoint.architecture()

    def prepare_inputs(self, inputs: Inputs) -> Program:
        if not self.checkpoint.needs_batches(inputs):
            return super().prepare_inputs(inputs)
        request = self._request = _Request(inputs, _main_array_of(inputs))
        try:
            program = self.prepare(request.stand_in, inputs.new_tokens)
        finally:
            self._request = None
        if program is not request.program:
            raise self._takes_only_ids()
        return program

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        program_class = self.programs[self.job.task_kind]
        request = self._request
        if request is None:
            inputs = Inputs(({"input_ids": ids},), len(ids), new_tokens)
            return self.make_program(program_class, inputs)
        if ids is not request.stand_in or new_tokens != request.inputs.new_tokens:
            raise self._takes_only_ids()  # the subclass's change would not reach the inputs
        request.program = self.make_program(program_class, request.inputs)
        return request.program

    def _takes_only_ids(self) -> Unsupported:
        name = type(self).__name__
        if self.job.task_kind.predicts:
            return Unsupported(f"{name} has no prepare_inputs for task={self.job.task}")
        return Unsupported(f"{name} takes only one batch of token ids")


def _main_array_of(inputs: Inputs) -> Array:
    arrays = without_asides(inputs.batches[0])
    return arrays["input_ids"] if "input_ids" in arrays else next(iter(arrays.values()))
