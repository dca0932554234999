"""Turn the user's rows into the sets of batches that every setup is given.

A row's *place* is its index among the rows that the driver sent.
"""

import statistics
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from duelbench.catalog.media import IMAGES, TEXT
from duelbench.core.inputs import InputFiles, Inputs
from duelbench.protocol.job import Job
from duelbench.protocol.replies import NO_ROWS, Encoded
from duelbench.worker.backend import Array, Unsupported
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.inputs import media_inputs
from duelbench.worker.inputs.texts import Texts

#: About how many rows the output check takes besides the shortest, by how much work each is.
_CHECKED_TEXTS = 16
_CHECKED_FILES = 4
_CHECKED_PROMPTS = 1
_PREPROCESSING_PASSES = 3

#: Makes batches of the rows of one medium.
Source = Texts | media_inputs.Images | media_inputs.Clips
#: Places of rows, one list for each batch.
Groups = Sequence[Sequence[int]]


class Batching(NamedTuple):
    """The keys of a workload that say how its rows become batches."""

    batch: int
    seq_len: int | None
    padding: str
    new_tokens: int | None = None


class Batcher:
    """Groups one source's rows, and makes and saves their batches."""

    def __init__(self, source: Source, batching: Batching, longest: int) -> None:
        self._source = source
        self._batching = batching
        self._longest = longest
        self._least_length = longest if batching.padding == "max_length" else 0
        has_one_length = bool(self._least_length) or len(set(source.lengths)) == 1
        self._is_uniform = has_one_length and source.has_one_line_for_each_row

    @property
    def batch_length(self) -> int | None:
        """The one length that every batch has, or None if they may differ."""
        if self._batching.padding == "max_length":
            return self._longest
        return self._source.lengths[0] if self._is_uniform else None

    def group(self, places: Sequence[int]) -> Groups:
        """Split these rows into batches. ``padding=sorted`` first orders them by length."""
        if self._batching.padding == "sorted":
            places = sorted(places, key=lambda place: self._source.lengths[place])
        size = self._batching.batch
        return [places[start : start + size] for start in range(0, len(places), size)]

    def batch(self, group: Sequence[int]) -> dict[str, Array]:
        """Return the batch of one group of rows."""
        return self._source.batch(group, self._least_length)

    def save(self, groups: Groups, file: Path) -> Inputs:
        """Make a batch of each group, save them in the file, and return them."""
        inputs = Inputs(
            batches=tuple(map(self.batch, groups)),
            items=sum(map(len, groups)),
            new_tokens=self._batching.new_tokens,
            longest=self._longest,
            is_uniform=self._is_uniform,
        )
        inputs.save(file)
        return inputs

    def preprocess_ms(self, groups: Groups) -> float:
        """Return the time that making one batch takes, as the median of a few passes."""
        times_ms = []
        for _ in range(_PREPROCESSING_PASSES):
            started_s = perf_counter()
            for group in groups:
                self._source.preprocess(group, self._least_length)
            times_ms.append((perf_counter() - started_s) * 1000 / len(groups))
        return statistics.median(times_ms)


def encode(job: Job, batching: Batching, given: dict[str, Any], files: InputFiles) -> Encoded:
    """Save each set of batches in its file, and return what the driver needs to know of them.

    ``given`` is what the driver sent:

    - ``rows`` and their ``medium``. A row of images or audio is the path of its file. Without any
      rows, the inputs are seeded noise.
    - ``timed``, ``judged``, ``calibrated`` and ``sample``: the places of the rows for each purpose.
    - ``most_recut``: how many rows to send back of those whose cut ``seq_len`` changes.
    - ``longest``, if it takes the place of the longest row's length.
    """
    checkpoint = Checkpoint(job)
    rows = given["rows"]
    if not rows:
        return _encode_noise(checkpoint, batching, files)
    if given["medium"] != checkpoint.medium:
        raise Unsupported(
            f"{checkpoint.model_type} takes {checkpoint.medium}, and data holds {given['medium']}"
        )
    source = source_of(checkpoint, rows, batching)
    longest = given.get("longest") or source.longest
    batcher = Batcher(source, batching, longest)

    timed_groups = batcher.group(given["timed"])
    readings = source.readings(given["timed"], batcher.save(timed_groups, files.timed).batches)
    readings["preprocess_ms"] = batcher.preprocess_ms(timed_groups)
    if checkpoint.has_lengths and batcher.batch_length is not None:
        readings["batch_length"] = batcher.batch_length

    judged_groups = batcher.group(given["judged"])
    batcher.save(judged_groups, files.every_row)
    batcher.save(_checked_groups(checkpoint, source, judged_groups, batching), files.checked)

    calibration_digest = ""
    if given["calibrated"]:
        # One row at a time, so that the calibration is the same for any batch size.
        calibration_groups = _one_by_one(given["calibrated"])
        calibration_digest = batcher.save(calibration_groups, files.calibration).digest

    sample = [list(rows[place]) for place in given["sample"]]
    recut = []
    if isinstance(source, Texts):
        sample = [source.sampled_row(place) for place in given["sample"]]
        recut = [source.recut_row(place) for place in _spread(source.recut, given["most_recut"])]
    sample_order = _save_sample(checkpoint, sample, batching, longest, files)
    return {
        "head": checkpoint.head.kind.name,
        "classes": source.classes,
        "order": _places_in(judged_groups),
        "batches": len(judged_groups),
        "timed_batches": len(timed_groups),
        "calibration": calibration_digest,
        "sample": sample,
        "sample_order": sample_order,
        "recut": recut,
        "readings": readings,
        "notes": source.notes,
    }


def source_of(checkpoint: Checkpoint, rows: Sequence[Sequence[str]], batching: Batching) -> Source:
    """Return what makes batches of these rows."""
    if checkpoint.medium == TEXT:
        return Texts(checkpoint, rows, batching.seq_len, batching.new_tokens)
    paths = [Path(name) for (name,) in rows]
    if checkpoint.medium == IMAGES:
        return media_inputs.Images(checkpoint, paths)
    return media_inputs.Clips(checkpoint, paths, batching.padding)


def _encode_noise(checkpoint: Checkpoint, batching: Batching, files: InputFiles) -> Encoded:
    """Save one batch of seeded images or audio for timing, and another for the output check."""
    for file, is_check in ((files.timed, False), (files.checked, True)):
        noise = media_inputs.seeded(checkpoint, batching.batch, is_check)
        Inputs((noise.batch,), batching.batch, batching.new_tokens).save(file)
    readings = {}
    if noise.clip_s:
        description = f"clips of {noise.clip_s:g} s"
        readings["timed_audio_s"] = batching.batch * noise.clip_s
    else:
        sides = noise.batch["pixel_values"].shape[2:]
        description = f"images of {' x '.join(map(str, sides))}"
    return {
        **NO_ROWS,
        "head": checkpoint.head.kind.name,
        "readings": readings,
        "notes": [f"without data, the inputs are seeded {description}"],
    }


def _checked_groups(
    checkpoint: Checkpoint, source: Source, groups: Groups, batching: Batching
) -> Groups:
    """Pick the batches for the output check, evenly from the shortest to the longest.

    Both ends are always among them, since a trace may hold for one length only.
    """
    by_length = sorted(groups, key=lambda group: max(source.lengths[place] for place in group))
    wanted_rows = _CHECKED_FILES
    if checkpoint.medium == TEXT:
        wanted_rows = _CHECKED_PROMPTS if checkpoint.job.task_kind.generates else _CHECKED_TEXTS
    steps = max(wanted_rows // batching.batch, 1)
    last = len(by_length) - 1
    picks = sorted({step * last // steps for step in range(steps + 1)})
    return [by_length[pick] for pick in picks]


def _save_sample(
    checkpoint: Checkpoint,
    rows: list[list[str]],
    batching: Batching,
    longest: int,
    files: InputFiles,
) -> list[int]:
    """Save these rows batched as they are timed, and again one by one without padding.

    Return their places in the order in which they stand in the first of those.
    """
    if not rows:
        return []
    source = source_of(checkpoint, rows, batching)
    places = range(len(rows))
    as_timed = Batcher(source, batching, longest)
    groups = as_timed.group(places)
    as_timed.save(groups, files.sample)
    unpadded = Batcher(source, batching._replace(padding="longest"), longest)
    unpadded.save(_one_by_one(places), files.sample_alone)
    return _places_in(groups)


def _one_by_one(places: Sequence[int]) -> Groups:
    return [[place] for place in places]


def _places_in(groups: Groups) -> list[int]:
    return [place for group in groups for place in group]


def _spread(places: Sequence[int], most: int) -> list[int]:
    """Return at most so many of the places, at even distances."""
    count = min(len(places), most)
    return [places[step * len(places) // count] for step in range(count)]
