"""What a framework has to provide: a ``Backend``, which makes a ``Program`` for each shape.

See docs/extending.md.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from duelbench.catalog.media import TEXT
from duelbench.core.inputs import Array as Array
from duelbench.core.inputs import Inputs
from duelbench.protocol.failures import Unavailable as Unavailable
from duelbench.protocol.failures import Unsupported as Unsupported
from duelbench.protocol.job import Job
from duelbench.worker.profiling.events import Kernel

Outputs = dict[str, Array]
#: Work that is timed. What it returns is ignored.
Call = Callable[[], object]
#: ``Backend.untimed``, as the code that builds a model is handed it.
Untimed = Callable[[], contextlib.AbstractContextManager[None]]


@dataclass(frozen=True)
class Architecture:
    """What the shared code needs to know about a model before it is built."""

    vocab_size: int
    width: int
    longest: int | None = None  # the most tokens that it takes
    pad_id: int | None = None
    kind: str = "encoder"  # or "decoder", or "encoder-decoder"
    medium: str = TEXT  # or "images", or "audio"


class Program(ABC):
    """A model with one set of inputs, ready to be called.

    A worker times, checks and questions every program through these methods alone. ``call`` and
    ``outputs`` are enough for random token ids. ``batched.Batched`` and the tasks on top of it
    derive them all from a framework's ``place``, ``run`` and ``read``.
    """

    #: Calls after which tracing and compiling are over. They count as ``prepare_s``.
    compile_calls = 1
    #: Set where a call changes the weights: outputs are then read first, and the worker retires.
    changes_weights = False
    #: For generation: the same call, stopped after one new token.
    first_token: Call | None = None

    @abstractmethod
    def call(self) -> object:
        """Do the work that is timed, on the inputs that the program was prepared with."""

    @abstractmethod
    def outputs(self, ids: Array) -> Outputs:
        """Return what the timed code computes for other token ids of the same shape."""

    def outputs_for(self, inputs: Inputs) -> Outputs:
        """Return what the timed code computes for other inputs.

        A program that takes more than one batch of token ids overrides this.
        """
        return self.outputs(inputs.batches[0]["input_ids"])

    def timed_calls(self) -> Sequence[Call]:
        """Return the parts of ``call`` that each get a time of their own: one for each batch."""
        return [self.call]

    def first_token_calls(self) -> Sequence[Call]:
        """Return the timed calls of a generation, each stopped after one new token."""
        return [self.first_token] if self.first_token else []

    def answers(self, batch: Mapping[str, Array], given: Sequence[Any] | None) -> list[Any] | None:
        """Return an answer for each of the user's rows, or None if an output is not a number.

        A generation is led along the reference's answers, which ``given`` then begins with.
        """
        raise Unsupported(f"{type(self).__name__} gives no answers, which data needs")

    def printed(self, batch: Mapping[str, Array], labels: Sequence[str]) -> list[Any] | None:
        """Return each row's answer as ``predict.py`` prints it, or None if one is not a number."""
        raise Unsupported(f"{type(self).__name__} is no Predicting, which data needs")

    def facts(self) -> dict[str, str]:
        """Return tags on how it ran. Raise if the accelerator did not run."""
        return {}

    def files(self) -> Mapping[str, Path]:
        """Return files to keep with the cell's results, by the names that they are to get.

        Asked once, after the timing. Write them into ``job.scratch``.
        """
        return {}

    def compilations(self) -> int:
        """Return a count that grows with each trace or compilation.

        It must stand still while the program is timed.
        """
        return 0


class Profiler(ABC):
    """An engine's own profiler, for ``profile=true``."""

    #: For an engine whose profiler cannot be switched on and off: a second program, like the one
    #: that was timed, but made with the profiler on.
    own_program: Program | None = None

    @abstractmethod
    def record(self, calls: Call) -> None:
        """Run ``calls`` under the profiler."""

    @abstractmethod
    def finish(self) -> tuple[list[list[Kernel]], bytes]:
        """Return the kernels of each recording, and the last one's trace in Chrome's format."""


class Backend(ABC):
    """One framework. The constructor sets threads and device, and builds no model."""

    #: Seconds spent under ``untimed``.
    untimed_s = 0.0
    #: Cleared where ``load`` could not build the model yet, so that there is no ``load_s``.
    is_loaded = True
    #: Set by a backend whose ``prepare_inputs`` runs ``task=predict``, with the model's head.
    can_predict = False
    #: Set where importing the class starts no thread and touches no device, so that fresh workers
    #: can be forked after that. A subclass does not inherit this.
    can_fork = False
    #: The rows to calibrate on, one in a batch, if the precision needs any. Set before ``fetch``.
    calibration: Inputs | None = None

    def __init__(self, job: Job) -> None:
        self.job = job
        #: Things a user should know about the loaded model, such as a dropped head.
        self.notes: list[str] = []

    @classmethod  # noqa: B027 (optional hook)
    def import_model(cls, job: Job) -> None:
        """Import what loading this model would, and compute nothing. Only ``can_fork`` uses it."""

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        """Keep work out of ``load_s`` that no user's program would do, such as seeding weights."""
        started_s = perf_counter()
        try:
            yield
        finally:
            self.untimed_s += perf_counter() - started_s

    @abstractmethod
    def architecture(self) -> Architecture:
        """Describe the model without building it."""

    def fetch(self) -> None:  # noqa: B027 (optional hook)
        """Refuse what cannot run, then download, convert or export. Not timed."""

    @abstractmethod
    def load(self) -> None:
        """Build the model with its weights on the device. Timed as ``load_s``."""

    def observe(self, inputs: Inputs) -> dict[str, str]:
        """Return the tags that only a call can tell, such as ``compute_dtype``.

        It comes before ``prepare``, and is not timed. Use these inputs: others may be refused by
        the model, or change it for good.
        """
        return {}

    @abstractmethod
    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        """Return the program for one batch of token ids."""

    def prepare_inputs(self, inputs: Inputs) -> Program:
        """Return the program for these inputs. A worker gets every program by this method.

        Override it to take more than token ids, such as masks, images or several batches.
        """
        name = type(self).__name__
        if self.job.task_kind.predicts:
            raise Unsupported(f"{name} has no prepare_inputs for task={self.job.task}")
        if inputs.token_ids is None:
            raise Unsupported(f"{name} takes only one batch of token ids")
        return self.prepare(inputs.token_ids, inputs.new_tokens)

    @abstractmethod
    def facts(self) -> dict[str, str]:
        """Return the tags of the loaded model, such as ``version.*`` and ``hardware.*``."""

    def model_bytes(self) -> int | None:
        """Return the size of the weights as they would be deployed, once a shape is prepared."""
        return None

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        """Return whether to prepare the same inputs once more, in another way.

        The program for them has raised ``error``, or else differs from the reference. Raise
        ``Unsupported`` if a known limit is the cause.
        """
        return False

    def profiler(self, inputs: Inputs) -> Profiler:
        """Return the engine's profiler, for the program that was just timed on these inputs."""
        raise Unsupported(f"{type(self).__name__} has no profiler")

    def is_as_loaded(self) -> bool:
        """Return False once a shape has changed the model, so that the next gets a fresh worker."""
        return True

    def synchronize(self) -> None:  # noqa: B027 (optional hook)
        """Wait until the device has finished."""

    def release(self) -> None:  # noqa: B027 (optional hook)
        """Drop whatever the framework still holds of the last shape."""

    def reset_device_peak(self) -> None:  # noqa: B027 (optional hook)
        """Start a new reading of the device allocator's peak."""

    def device_peak_bytes(self) -> int | None:
        """Return the device allocator's peak since ``reset_device_peak``, or None on the CPU."""
        return None

    def explain(self, error: Exception) -> Exception:
        """Turn a framework's error into MemoryError, Unsupported or Unavailable, if it is one."""
        return error
