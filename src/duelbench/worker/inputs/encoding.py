"""Turn the user's rows into the sets of batches that every setup is given."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from duelbench.catalog.media import IMAGES, TEXT
from duelbench.core.inputs import InputFiles, Inputs
from duelbench.protocol.job import Job
from duelbench.protocol.replies import NO_ROWS, Encoded
from duelbench.worker.backend import Unsupported
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.inputs import media_inputs
from duelbench.worker.inputs.texts import Texts, with_a_mask

_CHECKED_TEXTS = 16
_CHECKED_OTHERS = 4  # each of which is far more work
_PREPROCESSING_PASSES = 3

Source = Texts | media_inputs.Images | media_inputs.Clips
#: Places of rows, one list for each batch.
Groups = Sequence[Sequence[int]]


class Batching(NamedTuple):
    batch: int
    seq_len: int | None
    padding: str
    new_tokens: int | None = None


class _Batcher:
    """Groups one source's rows, and saves their batches."""

    def __init__(self, source: Source, asked: Batching, longest: int) -> None:
        self._source, self._asked, self._longest = source, asked, longest
        self._least_length = longest if asked.padding == "max_length" else 0
        has_one_length = bool(self._least_length) or len(set(source.lengths)) == 1
        self.is_uniform = has_one_length and source.has_one_line_for_each_row

    def grouped(self, places: Sequence[int]) -> Groups:
        if self._asked.padding == "sorted":
            places = sorted(places, key=self._source.lengths.__getitem__)
        size = self._asked.batch
        return [places[start : start + size] for start in range(0, len(places), size)]

    def save(self, groups: Groups, file: Path) -> Inputs:
        batches = tuple(self._source.batch(group, self._least_length) for group in groups)
        items, new_tokens = sum(map(len, groups)), self._asked.new_tokens
        (inputs := Inputs(batches, items, new_tokens, self._longest, self.is_uniform)).save(file)
        return inputs

    def preprocess_ms(self, groups: Groups) -> float:
        """Return the time for one batch, as the median of a few passes."""
        times_ms = []
        for _ in range(_PREPROCESSING_PASSES):
            started = perf_counter()
            for group in groups:
                self._source.preprocess(group, self._least_length)
            times_ms.append((perf_counter() - started) * 1000 / len(groups))
        return statistics.median(times_ms)


def _source(checkpoint: Checkpoint, rows: Sequence[Sequence[str]], asked: Batching) -> Source:
    if checkpoint.medium == TEXT:
        return Texts(checkpoint, rows, asked.seq_len, asked.new_tokens)
    paths = [Path(name) for (name,) in rows]
    if checkpoint.medium == IMAGES:
        return media_inputs.Images(checkpoint, paths)
    return media_inputs.Clips(checkpoint, paths, asked.padding)


def _seeded(checkpoint: Checkpoint, asked: Batching, files: InputFiles) -> Encoded:
    for file in (files.timed, files.checked):
        batch, seconds = media_inputs.seeded(checkpoint, asked.batch, file is files.checked)
        Inputs((batch,), asked.batch, asked.new_tokens).save(file)
    sides = " x ".join(map(str, next(iter(batch.values())).shape[2:]))
    what = f"clips of {seconds:g} s" if seconds else f"images of {sides}"
    return {
        **NO_ROWS,
        "head": checkpoint.head.kind.name,
        "readings": {"timed_audio_s": asked.batch * seconds} if seconds else {},
        "notes": [f"without data, the inputs are seeded {what}"],
    }


def encode(job: Job, asked: Batching, given: dict[str, Any], files: InputFiles) -> Encoded:
    """``given`` holds the rows, and the places of those to time, judge, calibrate and sample.

    A row of images or audio is the path of its file.
    """
    checkpoint = Checkpoint(job)
    if not given["rows"]:
        return _seeded(checkpoint, asked, files)
    if given["medium"] != checkpoint.medium:
        raise Unsupported(
            f"{checkpoint.model_type} takes {checkpoint.medium}, and data holds {given['medium']}"
        )
    source = _source(checkpoint, given["rows"], asked)
    longest = given.get("longest") or source.longest
    batcher = _Batcher(source, asked, longest)
    timed, every_row = batcher.grouped(given["timed"]), batcher.grouped(given["judged"])
    readings = source.readings(given["timed"], batcher.save(timed, files.timed).batches)
    readings["preprocess_ms"] = batcher.preprocess_ms(timed)
    if checkpoint.has_lengths and (batcher.is_uniform or asked.padding == "max_length"):
        is_padded = asked.padding == "max_length"
        readings["batch_length"] = longest if is_padded else source.lengths[0]
    batcher.save(every_row, files.every_row)
    # From the shortest batch to the longest, since a trace may hold for one length only.
    by_length = sorted(every_row, key=lambda group: max(source.lengths[p] for p in group))
    is_cheap = checkpoint.medium == TEXT and job.task == "predict"
    steps = max((_CHECKED_TEXTS if is_cheap else _CHECKED_OTHERS) // asked.batch, 1)
    picks = sorted({step * (len(by_length) - 1) // steps for step in range(steps + 1)})
    batcher.save([by_length[pick] for pick in picks], files.checked)
    # One row at a time, so that the calibration is the same for any batch size.
    alone = [[place] for place in given["calibrated"]]
    sample = [with_a_mask(checkpoint, given["rows"][place]) for place in given["sample"]]
    recut = []
    if isinstance(source, Texts):
        recut = [source.recut_row(place) for place in _spread(source.recut, given["most_recut"])]
    return {
        "head": checkpoint.head.kind.name,
        "classes": source.classes,
        "order": [place for group in every_row for place in group],
        "batches": len(every_row),
        "timed_batches": len(timed),
        "calibration": batcher.save(alone, files.calibration).digest if alone else "",
        "sample": sample,
        "sample_order": _save_sample(checkpoint, sample, asked, longest, files),
        "recut": recut,
        "readings": readings,
        "notes": source.notes,
    }


def _save_sample(
    checkpoint: Checkpoint, rows: list[list[str]], asked: Batching, longest: int, files: InputFiles
) -> list[int]:
    """Save these rows batched as they are timed, and again one by one. Return the first order."""
    if not rows:
        return []
    source, places = _source(checkpoint, rows, asked), range(len(rows))
    as_timed = _Batcher(source, asked, longest)
    as_timed.save(groups := as_timed.grouped(places), files.sample)
    unpadded = _Batcher(source, asked._replace(padding="longest"), longest)
    unpadded.save([[place] for place in places], files.sample_alone)
    return [place for group in groups for place in group]


def _spread(items: Sequence[Any], most: int) -> list[Any]:
    count = min(len(items), most)
    return [items[step * len(items) // count] for step in range(count)]
