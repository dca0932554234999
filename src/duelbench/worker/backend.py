"""What a framework has to provide. See docs/extending.md."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from duelbench.catalog.media import TEXT
from duelbench.core.inputs import Array as Array
from duelbench.core.inputs import Inputs
from duelbench.protocol.failures import Unavailable as Unavailable
from duelbench.protocol.failures import Unsupported as Unsupported
from duelbench.protocol.job import Job

Outputs = dict[str, Array]


@dataclass(frozen=True)
class Architecture:
    """What the shared code needs to know about a model before it is built."""

    vocab_size: int
    width: int
    longest: int | None = None
    pad_id: int | None = None
    kind: str = "encoder"  # or "decoder", or "encoder-decoder"
    medium: str = TEXT  # or "images", or "audio"


class Program(ABC):
    """One shape, ready to be called."""

    #: Calls after which tracing and compiling are over. They count as ``prepare_s``.
    compile_calls = 1
    #: Set where a call changes the weights: outputs are then read first, and the worker retires.
    changes_weights = False
    #: For generation: the same call, stopped after one new token.
    first_token: Callable[[], object] | None = None

    @abstractmethod
    def call(self) -> object:
        """The work that is timed, on the ids the program was prepared with."""

    @abstractmethod
    def outputs(self, ids: Array) -> Outputs:
        """What the timed code answers for other ids of the same shape."""

    def outputs_for(self, inputs: Inputs) -> Outputs:
        """The same for any inputs. A backend with its own ``prepare_inputs`` overrides this."""
        return self.outputs(inputs.batches[0]["input_ids"])

    def facts(self) -> dict[str, str]:
        """Tags on how it ran. Raises if the accelerator did not run."""
        return {}

    def files(self) -> Mapping[str, Path]:
        """Return files to keep with the cell's results, by the names that they are to get.

        Asked once, after the timing. Write them into ``job.scratch``.
        """
        return {}

    def compilations(self) -> int:
        """A count that grows with each trace or compilation; it must stand still while timing."""
        return 0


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
    #: For ``dtype=int8_static``, from before ``fetch``: the rows to calibrate on, one in a batch.
    calibration: Inputs | None = None

    def __init__(self, job: Job) -> None:
        self.job = job
        #: Things a user should know about the loaded model, such as a dropped head.
        self.notes: list[str] = []

    @classmethod  # noqa: B027 (optional hook)
    def import_model(cls, job: Job) -> None:
        """With ``can_fork``: import what loading this model would, and compute nothing."""

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        """For work of our own within ``load``, which no user's program would do."""
        started = perf_counter()
        try:
            yield
        finally:
            self.untimed_s += perf_counter() - started

    @abstractmethod
    def architecture(self) -> Architecture: ...

    def fetch(self) -> None:  # noqa: B027 (optional hook)
        """Refuse what cannot run, then download, convert or export. Not timed."""

    @abstractmethod
    def load(self) -> None:
        """Build the model with its weights on the device. Timed as ``load_s``."""

    def observe(self, inputs: Inputs) -> dict[str, str]:
        """Tags that only a call can tell, such as ``compute_dtype``. Comes before ``prepare``.

        Not timed. Use these inputs: others may be refused by the model, or change it for good.
        """
        return {}

    @abstractmethod
    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        """For one batch of token ids."""

    def prepare_inputs(self, inputs: Inputs) -> Program:
        """Override this to take more than token ids, such as masks, images or several batches."""
        if (ids := inputs.token_ids) is None:
            raise Unsupported(f"{type(self).__name__} takes only one batch of token ids")
        return self.prepare(ids, inputs.new_tokens)

    @abstractmethod
    def facts(self) -> dict[str, str]:
        """Tags of the loaded model: ``version.*``, ``hardware.*``, attention and so on."""

    def model_bytes(self) -> int | None:
        """The size of the weights as they would be deployed. Asked once a shape is prepared."""
        return None

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        """The program for these inputs raised ``error``, or else differs from the reference.

        Raise ``Unsupported`` if a known limit is the cause. Return True to be asked to prepare
        the same inputs once more, in another way.
        """
        return False

    def is_as_loaded(self) -> bool:
        """False once a shape has changed the model, so that the next gets a fresh worker."""
        return True

    def synchronize(self) -> None:  # noqa: B027 (optional hook)
        """Wait until the device has finished."""

    def release(self) -> None:  # noqa: B027 (optional hook)
        """Drop whatever the framework still holds of the last shape."""

    def reset_device_peak(self) -> None:  # noqa: B027 (optional hook)
        """Start a new reading of the device allocator's peak."""

    def device_peak_bytes(self) -> int | None:
        return None

    def explain(self, error: Exception) -> Exception:
        """Turn a framework's error into MemoryError, Unsupported or Unavailable, if it is one."""
        return error
