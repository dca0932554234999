"""What a model is fed. The driver makes it once per workload, and every setup gets the same."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from duelbench.core.keys import Workload
from duelbench.portable.rows import ASIDE

Array = NDArray[Any]

#: In a batch of clips for a model that would hear padding: each clip's own length.
UNPADDED = ASIDE + "unpadded"

_SPECIAL_IDS = 5  # the low ids are padding, start and end marks in most vocabularies
_VALUES_IN_A_FINGERPRINT = 64


class InputFiles(NamedTuple):
    """Where one workload's inputs lie. Each file holds ``Inputs``."""

    timed: Path
    checked: Path  # for the output check
    every_row: Path  # for agreement
    calibration: Path
    sample: Path  # for the check against the makers' code, batched as the timed rows are
    sample_alone: Path  # the same rows one by one, without padding

    @classmethod
    def at(cls, stem: str | Path) -> "InputFiles":
        """Return files whose paths all begin with ``stem``."""
        return cls(*(Path(f"{stem}-{name}.npz") for name in cls._fields))


@dataclass(frozen=True)
class Inputs:
    #: One call's arrays each, by the names of the model's arguments.
    batches: tuple[Mapping[str, Array], ...]
    items: int
    new_tokens: int | None = None
    #: Of the user's data: the length that no row exceeds, here or in later batches. 1 for images.
    longest: int | None = None
    #: Of the user's data: all rows have one shape, here and in later batches.
    is_uniform: bool = False

    @property
    def is_data(self) -> bool:
        return self.longest is not None

    @property
    def has_one_shape(self) -> bool:
        """But for a last batch of data that has fewer rows."""
        return self.is_uniform or (not self.is_data and len(self.batches) == 1)

    @property
    def token_ids(self) -> Array | None:
        """The ids, if one batch of them is all that there is."""
        is_plain = [list(batch) for batch in self.batches] == [["input_ids"]]
        return self.batches[0]["input_ids"] if is_plain else None

    @property
    def first_row(self) -> dict[str, Array]:
        return {name: array[:1] for name, array in without_asides(self.batches[0]).items()}

    @property
    def digest(self) -> str:
        found = hashlib.sha256()
        for name, array in (pair for batch in self.batches for pair in batch.items()):
            found.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
        return found.hexdigest()[:16]

    def save(self, path: Path) -> None:
        """In NumPy's own format, since the worker may have another version of it."""
        arrays: dict[str, Any] = {
            f"{n}/{name}": a for n, batch in enumerate(self.batches) for name, a in batch.items()
        }
        counts = [len(self.batches), self.items, self.new_tokens or 0, self.longest or 0]
        np.savez(path, counts=[*counts, self.is_uniform], **arrays)

    @classmethod
    def load(cls, path: str, part: slice = slice(None)) -> "Inputs":
        """``part`` says which of its batches."""
        with np.load(path) as archive:
            count, items, new_tokens, longest, is_uniform = archive["counts"].tolist()
            batches: dict[int, dict[str, Array]] = {number: {} for number in range(count)[part]}
            for number, name in (key.split("/", 1) for key in archive if key != "counts"):
                if int(number) in batches:
                    batches[int(number)][name] = archive[f"{number}/{name}"]
        lengths = new_tokens or None, longest or None, bool(is_uniform)
        return cls(tuple(batches.values()), items, *lengths)


def without_asides(batch: Mapping[str, Array]) -> dict[str, Array]:
    """Leave out the arrays that only serve to read an answer."""
    return {name: array for name, array in batch.items() if not name.startswith(ASIDE)}


def stacked(lines: Sequence[Array]) -> Array:
    """Stack arrays whose first axes may differ in length, with zeros after the shorter ones."""
    if lines[0].ndim == 0:
        return np.stack(lines)
    found = np.zeros((len(lines), max(map(len, lines)), *lines[0].shape[1:]), lines[0].dtype)
    for target, line in zip(found, lines, strict=True):
        target[: len(line)] = line
    return found


def fingerprint_of(line: Array) -> list[float]:
    """Return what tells one input of a model from another: all token ids, or a few values."""
    values = line.reshape(-1)
    if values.dtype.kind != "f":
        return list(values.tolist())
    places = np.linspace(0, values.size - 1, _VALUES_IN_A_FINGERPRINT).astype(int)
    return [values.size, *values[places].tolist()]


def random_ids(workload: Workload, vocab_size: int, pad_id: int | None, is_check: bool) -> Inputs:
    """Other ids for the output check than for timing. None is the pad id, from which RoBERTa and
    XLM derive positions and masks."""
    assert workload.seq_len
    low = _SPECIAL_IDS if vocab_size > 4 * _SPECIAL_IDS else 0
    generator = np.random.default_rng([workload.seed, int(is_check)])
    ids = generator.integers(low, vocab_size, (workload.batch, workload.seq_len))
    if pad_id is not None:
        ids[ids == pad_id] = low + (pad_id == low)
    return Inputs(({"input_ids": ids},), workload.batch, workload.new_tokens)
