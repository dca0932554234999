"""The probe that travels with a graph, by which a quantiser checks the float graph first."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from duelbench.core.inputs import Array, Inputs
from duelbench.worker.graphs.files import PROBE

#: Of a float graph's outputs against PyTorch's, relative to their size.
_MOST_PROBE_ERROR = 1e-3


@dataclass(frozen=True)
class Probe:
    """PyTorch's outputs for inputs that the exporter did not see."""

    feed: Mapping[str, Array]
    outputs: Mapping[str, Array]

    @classmethod
    def read(cls, folder: Path) -> "Probe":
        return cls(*Inputs.load(str(folder / PROBE)).batches)

    def write(self, folder: Path) -> None:
        Inputs((self.feed, self.outputs), items=1).save(folder / PROBE)


def check_probe(
    outputs: Mapping[str, Array],
    expected: Mapping[str, Array],
    most_error: float = _MOST_PROBE_ERROR,
) -> None:
    """Raise unless a float graph's outputs for the probe are PyTorch's.

    Call it before quantising. Afterwards, a slightly wrong graph would pass for a lossy one.
    """
    for name, array in expected.items():
        if not _is_close(outputs[name], array, most_error):
            raise RuntimeError(
                f"the float graph's {name} is not PyTorch's, so it was not quantised"
            )


def _is_close(array: Array, expected: Array, most_error: float) -> bool:
    if array.shape != expected.shape:
        return False
    return bool(np.linalg.norm(array - expected) <= most_error * np.linalg.norm(expected))
