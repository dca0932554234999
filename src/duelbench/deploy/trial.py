"""The few rows on which a handed-over script is held against its setup and its makers."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.core.keys import Workload
from duelbench.data.drawing import rows_of
from duelbench.data.rows import Row
from duelbench.data.source import SAMPLE, digest_of
from duelbench.errors import BadInput
from duelbench.measure.feeding import SAMPLED_FILES, inputs_of, sample_of

_SAMPLING_RATE_HZ = 16_000
#: As long as the noise that a run without data is timed on.
_CLIP_S = 5
_SHORT_CLIP_S = 0.4


@dataclass(frozen=True)
class Trial:
    """The rows that a script is checked on, and the workload that takes them."""

    workload: Workload
    rows: list[Row]
    #: So many of them, from the first, are held against the makers' code. The others only try
    #: the script on a length that was not measured, and on a last batch that is not full.
    verified_rows: int


def trial_for(workload: Workload, medium: str, has_pairs: bool, folder: Path) -> Trial:
    """Return a trial on the workload's own rows, or on made-up ones if it has none any longer.

    Made-up images and clips are written into ``folder``.
    """
    sample = _sample_of_data(workload) or _made_up_rows(workload, medium, has_pairs, folder)
    trial_rows = [*sample, *_short_rows(workload, medium, has_pairs, folder)]
    # One row more than a batch holds makes sure of a second batch.
    missing = max(workload.batch + 1 - len(trial_rows), 0)
    trial_rows += itertools.islice(itertools.cycle(sample), missing)
    trial_workload = replace(
        workload,
        # The rows are given, so this only tells the medium.
        data=SAMPLE if medium == TEXT else None,
        # Without data, it was the length of random ids, and no limit that the user chose.
        seq_len=workload.seq_len if workload.data else None,
    )
    return Trial(trial_workload, trial_rows, verified_rows=len(sample))


def _row(*inputs: str) -> Row:
    return Row(0, inputs, None, 0)


def _sample_of_data(workload: Workload) -> list[Row]:
    """Return the very rows on which its race was verified, or none if they cannot be read."""
    if not workload.data:
        return []
    try:
        data = rows_of(workload)
        sample = [data.chosen[index] for index in sample_of(data, workload)]
        return [row._replace(inputs=inputs_of(row, data.medium, workload)) for row in sample]
    except BadInput:
        return []


def _made_up_rows(workload: Workload, medium: str, has_pairs: bool, folder: Path) -> list[Row]:
    if medium == TEXT:
        built_in = Workload(task=workload.task, data=SAMPLE, data_digest=digest_of(SAMPLE))
        question = ["What is it about?"] if has_pairs else []
        return [_row(*question, *review.inputs) for review in _sample_of_data(built_in)]
    seeds = range(SAMPLED_FILES)
    if medium == IMAGES:
        return [_row(_write_image(folder / f"{seed}.png", seed)) for seed in seeds]
    return [_row(_write_noise(folder / f"{seed}.wav", _CLIP_S, seed)) for seed in seeds]


def _short_rows(workload: Workload, medium: str, has_pairs: bool, folder: Path) -> list[Row]:
    """Return a row that is shorter than those measured, where inputs have such lengths."""
    if medium == TEXT:
        return [_row("a", "a") if has_pairs else _row("a")]
    if medium == AUDIO and workload.batch == 1:
        return [_row(_write_noise(folder / "short.wav", _SHORT_CLIP_S, seed=0))]
    return []


def _write_image(file: Path, seed: int) -> str:
    """Write an image of nine blotches in random colours, and return its path."""
    from PIL import Image

    colours = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8)
    Image.fromarray(colours).resize((256, 240)).save(file)
    return str(file)


def _write_noise(file: Path, length_s: float, seed: int) -> str:
    """Write a clip of noise, and return its path."""
    import soundfile

    noise = np.random.default_rng(seed).normal(0, 0.1, int(length_s * _SAMPLING_RATE_HZ))
    soundfile.write(file, noise, _SAMPLING_RATE_HZ)
    return str(file)
