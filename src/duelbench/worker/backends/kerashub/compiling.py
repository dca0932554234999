"""What KerasHub's programs need of the framework beneath them."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Program


class Compiling(Program):
    job: Job
    model: Any
    #: What ``compiled`` has made so far.
    functions: list[Any]

    @abstractmethod
    def compiled(self, function: Callable[..., Any]) -> Any:
        """As the job's mode asks. It takes and returns tensors."""

    @abstractmethod
    def placed_on_device(self, arrays: Any) -> Any:
        """Arrays, or a dict of them, as tensors that no timed call has to copy."""


def array_of(tensor: Any) -> Array:
    """On the host, and 16-bit floats as float32."""
    array: Array = keras.ops.convert_to_numpy(tensor)
    return array if array.dtype.kind == "i" else array.astype(np.float32)
