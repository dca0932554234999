"""Turn the user's rows into the sets of batches that every setup is given."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from duelbench.inputs import Inputs
from duelbench.media import IMAGES, TEXT
from duelbench.worker import recordings
from duelbench.worker.backend import Unsupported
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.job import Job
from duelbench.worker.replies import Encoded
from duelbench.worker.texts import Texts

_CHECKED_TEXTS = 16
_CHECKED_OTHERS = 4  # each of which is far more work
_PREPROCESSING_PASSES = 3


class Batching(NamedTuple):
    batch: int
    seq_len: int | None
    padding: str
    new_tokens: int | None = None


def _source(
    checkpoint: Checkpoint, given: dict[str, Any], asked: Batching
) -> Texts | recordings.Images | recordings.Clips:
    if given["medium"] != checkpoint.medium:
        raise Unsupported(
            f"{checkpoint.model_type} takes {checkpoint.medium}, and data holds {given['medium']}"
        )
    if checkpoint.medium == TEXT:
        assert asked.seq_len
        return Texts(checkpoint, given["rows"], asked.seq_len, asked.padding)
    paths = [Path(given["folder"], name) for (name,) in given["rows"]]
    if checkpoint.medium == IMAGES:
        return recordings.Images(checkpoint, paths)
    return recordings.Clips(checkpoint, paths, asked.padding)


def _seeded(checkpoint: Checkpoint, asked: Batching, timed: Path, checked: Path) -> Encoded:
    for file in (timed, checked):
        batch, seconds = recordings.seeded(checkpoint, asked.batch, file is checked)
        Inputs((batch,), asked.batch, asked.new_tokens).save(file)
    sides = " x ".join(map(str, next(iter(batch.values())).shape[2:]))
    what = f"clips of {seconds:g} s" if seconds else f"images of {sides}"
    return {
        "head": checkpoint.head.kind,
        "classes": [],
        "order": [],
        "batches": 0,
        "timed_batches": 1,
        "calibration": "",
        "readings": {"timed_audio_s": asked.batch * seconds} if seconds else {},
        "notes": [f"without data, the inputs are seeded {what}"],
    }


def encode(job: Job, asked: Batching, files: Sequence[str]) -> Encoded:
    rows_file, timed_file, checked_file, all_file, calibration_file = map(Path, files)
    given, checkpoint, batch = json.loads(rows_file.read_bytes()), Checkpoint(job), asked.batch
    head = checkpoint.head.kind
    if not given["rows"]:
        return _seeded(checkpoint, asked, timed_file, checked_file)
    source = _source(checkpoint, given, asked)
    is_uniform = asked.padding == "max_length" or len(set(source.lengths)) == 1

    def batched(places: Sequence[int]) -> list[Sequence[int]]:
        if asked.padding == "sorted":
            places = sorted(places, key=source.lengths.__getitem__)
        return [places[start : start + batch] for start in range(0, len(places), batch)]

    def saved(groups: Sequence[Sequence[int]], file: Path) -> Inputs:
        batches, items = tuple(map(source.batch, groups)), sum(map(len, groups))
        (inputs := Inputs(batches, items, asked.new_tokens, source.longest, is_uniform)).save(file)
        return inputs

    def preprocess_ms() -> float:
        started = perf_counter()
        for group in timed:
            source.preprocess(group)
        return (perf_counter() - started) * 1000 / len(timed)

    timed, every_row = batched(given["timed"]), batched(given["judged"])
    # One row at a time, so that the calibration is the same for any batch size.
    alone = [[place] for place in given["calibrated"]]
    readings = source.readings(given["timed"], saved(timed, timed_file).batches)
    saved(every_row, all_file)
    # From the shortest batch to the longest, since a trace may hold for one length only.
    by_length = sorted(every_row, key=lambda group: max(source.lengths[p] for p in group))
    is_cheap = checkpoint.medium == TEXT and job.task == "predict"
    steps = max((_CHECKED_TEXTS if is_cheap else _CHECKED_OTHERS) // batch, 1)
    picks = sorted({step * (len(by_length) - 1) // steps for step in range(steps + 1)})
    saved([by_length[pick] for pick in picks], checked_file)
    times_ms = [preprocess_ms() for _ in range(_PREPROCESSING_PASSES)]
    return {
        "head": head,
        "classes": source.classes,
        "order": [place for group in every_row for place in group],
        "batches": len(every_row),
        "timed_batches": len(timed),
        "calibration": saved(alone, calibration_file).digest if alone else "",
        "readings": readings | {"preprocess_ms": statistics.median(times_ms)},
        "notes": source.notes,
    }
