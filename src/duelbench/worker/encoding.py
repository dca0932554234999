"""Turn the user's rows into the three sets of batches that every setup is given."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

from duelbench.inputs import Inputs
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.job import Job
from duelbench.worker.replies import Encoded
from duelbench.worker.texts import Texts

_CHECKED_ROWS = 16
_PREPROCESSING_PASSES = 3


def encode(job: Job, batch: int, seq_len: int, padding: str, files: Sequence[str]) -> Encoded:
    rows_file, timed_file, checked_file, all_file = map(Path, files)
    given, checkpoint = json.loads(rows_file.read_bytes()), Checkpoint(job)
    source = Texts(checkpoint, given["rows"], seq_len, padding)

    def batched(places: Sequence[int]) -> list[Sequence[int]]:
        if padding == "sorted":
            places = sorted(places, key=source.lengths.__getitem__)
        return [places[start : start + batch] for start in range(0, len(places), batch)]

    def saved(groups: Sequence[Sequence[int]], file: Path) -> Inputs:
        inputs = Inputs(tuple(map(source.batch, groups)), sum(map(len, groups)), longest=seq_len)
        inputs.save(file)
        return inputs

    def preprocess_ms() -> float:
        started = perf_counter()
        for group in timed:
            source.preprocess(group)
        return (perf_counter() - started) * 1000 / len(timed)

    timed, every_row = batched(given["timed"]), batched(range(len(given["rows"])))
    readings = source.readings(given["timed"], saved(timed, timed_file).batches)
    saved(every_row, all_file)
    # From the shortest batch to the longest, since a trace may hold for one length only.
    by_length = sorted(every_row, key=lambda group: max(source.lengths[p] for p in group))
    steps = max(_CHECKED_ROWS // batch, 1)
    picks = sorted({step * (len(by_length) - 1) // steps for step in range(steps + 1)})
    saved([by_length[pick] for pick in picks], checked_file)
    times_ms = [preprocess_ms() for _ in range(_PREPROCESSING_PASSES)]
    return {
        "head": checkpoint.head.kind,
        "classes": checkpoint.classes,
        "order": [place for group in every_row for place in group],
        "batches": len(every_row),
        "timed_batches": len(timed),
        "readings": readings | {"preprocess_ms": statistics.median(times_ms)},
        "notes": source.notes,
    }
