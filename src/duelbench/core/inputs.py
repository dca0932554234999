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

#: The array with each clip's own length, in a batch for a model that would hear padding.
UNPADDED = ASIDE + "unpadded"

#: In most vocabularies, so many of the lowest ids are marks for padding, start and end.
_SPECIAL_IDS = 5
_VALUES_IN_A_FINGERPRINT = 64
#: In a file of inputs, the array that holds all fields but the batches.
_COUNTS = "counts"


class InputFiles(NamedTuple):
    """Where one workload's inputs lie. Each file holds ``Inputs``."""

    timed: Path
    #: The inputs of the output check.
    checked: Path
    #: The rows that agreement is judged on.
    every_row: Path
    calibration: Path
    #: The rows of the check against the makers' code, batched as the timed rows are.
    sample: Path
    #: The same rows one by one, without padding.
    sample_alone: Path

    @classmethod
    def at(cls, stem: str | Path) -> "InputFiles":
        """Return files whose paths all begin with ``stem``."""
        return cls(*(Path(f"{stem}-{name}.npz") for name in cls._fields))


@dataclass(frozen=True)
class Inputs:
    """Batches of named arrays, of which each is the input of one call."""

    #: One call's arrays each, by the names of the model's arguments.
    batches: tuple[Mapping[str, Array], ...]
    items: int
    new_tokens: int | None = None
    #: The length that no row of the user's data exceeds, here or in later batches. It is 1 for
    #: images, and None without data.
    longest: int | None = None
    #: All rows of the user's data have one shape, here and in later batches.
    is_uniform: bool = False

    @property
    def is_data(self) -> bool:
        """Whether they are the user's rows, and not made up."""
        return self.longest is not None

    @property
    def has_one_shape(self) -> bool:
        """Whether all batches have one shape, but for a last batch of data that has fewer rows."""
        return self.is_uniform or (not self.is_data and len(self.batches) == 1)

    @property
    def token_ids(self) -> Array | None:
        """The ids, if one batch of them is all that there is."""
        if len(self.batches) == 1 and list(self.batches[0]) == ["input_ids"]:
            return self.batches[0]["input_ids"]
        return None

    @property
    def first_row(self) -> dict[str, Array]:
        """The model's arguments for the first row alone, as a batch of one."""
        return {name: array[:1] for name, array in without_asides(self.batches[0]).items()}

    @property
    def digest(self) -> str:
        """A hash of every array's name, dtype, shape and values."""
        hasher = hashlib.sha256()
        for batch in self.batches:
            for name, array in batch.items():
                hasher.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
        return hasher.hexdigest()[:16]

    def save(self, path: Path) -> None:
        """Write them in NumPy's own format, since the worker may have another version of NumPy."""
        arrays: dict[str, Any] = {
            _COUNTS: [
                len(self.batches),
                self.items,
                self.new_tokens or 0,
                self.longest or 0,
                self.is_uniform,
            ]
        }
        for number, batch in enumerate(self.batches):
            arrays |= {f"{number}/{name}": array for name, array in batch.items()}
        np.savez(path, **arrays)

    @classmethod
    def load(cls, path: str, part: slice = slice(None)) -> "Inputs":
        """Read what ``save`` wrote. ``part`` says which of its batches to read."""
        with np.load(path) as archive:
            batch_count, items, new_tokens, longest, is_uniform = archive[_COUNTS].tolist()
            numbers = range(batch_count)[part]
            batches: dict[int, dict[str, Array]] = {number: {} for number in numbers}
            for key in archive:
                if key == _COUNTS:
                    continue
                number, name = key.split("/", 1)
                if int(number) in batches:
                    batches[int(number)][name] = archive[key]
        return cls(
            batches=tuple(batches.values()),
            items=items,
            new_tokens=new_tokens or None,
            longest=longest or None,
            is_uniform=bool(is_uniform),
        )


def without_asides(batch: Mapping[str, Array]) -> dict[str, Array]:
    """Leave out the arrays that only serve to read an answer."""
    return {name: array for name, array in batch.items() if not name.startswith(ASIDE)}


def stacked(rows: Sequence[Array]) -> Array:
    """Stack arrays whose first axes may differ in length, with zeros after the shorter ones."""
    first = rows[0]
    if first.ndim == 0:
        return np.stack(rows)
    longest = max(len(row) for row in rows)
    batch = np.zeros((len(rows), longest, *first.shape[1:]), first.dtype)
    for index, row in enumerate(rows):
        batch[index, : len(row)] = row
    return batch


def fingerprint_of(row: Array) -> list[float]:
    """Return what tells one input of a model from another: all token ids, or a few values."""
    values = row.reshape(-1)
    if values.dtype.kind != "f":
        return list(values.tolist())
    indices = np.linspace(0, values.size - 1, _VALUES_IN_A_FINGERPRINT).astype(int)
    return [values.size, *values[indices].tolist()]


def random_ids(workload: Workload, vocab_size: int, pad_id: int | None, is_check: bool) -> Inputs:
    """Return one batch of seeded token ids, which are others for the output check than for timing.

    No id is the pad id, from which RoBERTa and XLM derive positions and masks.
    """
    assert workload.seq_len
    can_spare_special_ids = vocab_size > 4 * _SPECIAL_IDS
    lowest_id = _SPECIAL_IDS if can_spare_special_ids else 0
    generator = np.random.default_rng([workload.seed, int(is_check)])
    ids = generator.integers(lowest_id, vocab_size, (workload.batch, workload.seq_len))
    if pad_id is not None:
        ids[ids == pad_id] = lowest_id + 1 if pad_id == lowest_id else lowest_id
    return Inputs(({"input_ids": ids},), workload.batch, workload.new_tokens)
