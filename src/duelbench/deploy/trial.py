"""The few rows on which a handed-over script is held against its setup and its makers."""

import contextlib
import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.core.keys import Workload
from duelbench.data import rows
from duelbench.data.rows import Row
from duelbench.errors import BadInput
from duelbench.measure.feeding import SAMPLED_FILES, inputs_of, sample_of

_RATE = 16_000
#: As long as the noise that a run without data is timed on.
_CLIP_S = 5


@dataclass(frozen=True)
class Trial:
    workload: Workload
    rows: list[Row]
    #: So many of them, from the first, are held against the makers' code. The others only try
    #: the script on a length that was not measured, and on a last batch that is not full.
    verified: int


def trial_for(workload: Workload, medium: str, has_pairs: bool, folder: Path) -> Trial:
    """The workload's own rows, or made-up ones where it has none, or has them no longer."""
    sample = _own_sample(workload) or _made_up(medium, has_pairs, folder)
    more = []
    if medium == TEXT:
        more.append(_row("a", "a") if has_pairs else _row("a"))
    elif medium == AUDIO and workload.batch == 1:
        more.append(_row(_noise(folder / "short.wav", 0.4, seed=0)))
    lacking = workload.batch + 1 - len(sample) - len(more)
    more += itertools.islice(itertools.cycle(sample), max(lacking, 0))
    tried = replace(
        workload,
        data=rows.SAMPLE if medium == TEXT else None,  # which now only tells the medium
        # Without data, it was the length of random ids, and no limit that the user chose.
        seq_len=workload.seq_len if workload.data else None,
    )
    return Trial(tried, [*sample, *more], len(sample))


def _row(*inputs: str) -> Row:
    return Row(0, inputs, None, 0)


def _own_sample(workload: Workload) -> list[Row]:
    """The very rows on which its race was verified."""
    with contextlib.suppress(BadInput):
        if workload.data:
            found = rows.rows_of(workload)
            sample = (found.chosen[place] for place in sample_of(found))
            return [row._replace(inputs=inputs_of(row, found.medium, workload)) for row in sample]
    return []


def _made_up(medium: str, has_pairs: bool, folder: Path) -> list[Row]:
    if medium == TEXT:
        reviews = _own_sample(Workload(data=rows.SAMPLE, data_digest=rows.digest_of(rows.SAMPLE)))
        question = ["What is it about?"] if has_pairs else []
        return [_row(*question, *review.inputs) for review in reviews]
    seeds = range(SAMPLED_FILES)
    if medium == IMAGES:
        return [_row(_blotches(folder / f"{seed}.png", seed)) for seed in seeds]
    return [_row(_noise(folder / f"{seed}.wav", _CLIP_S, seed)) for seed in seeds]


def _blotches(file: Path, seed: int) -> str:
    from PIL import Image

    colours = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8)
    Image.fromarray(colours).resize((256, 240)).save(file)
    return str(file)


def _noise(file: Path, seconds: float, seed: int) -> str:
    import soundfile

    soundfile.write(file, np.random.default_rng(seed).normal(0, 0.1, int(seconds * _RATE)), _RATE)
    return str(file)
