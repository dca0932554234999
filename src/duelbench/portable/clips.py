"""From audio files to a batch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from scipy.signal import resample_poly

from duelbench.portable.rows import FRAMES, Array


def read_clip(file: str | Path, rate: int) -> Array:
    """Return the mean of a file's channels, at this sampling rate."""
    channels, file_rate = soundfile.read(os.fsencode(file), dtype="float32", always_2d=True)
    return np.asarray(resample_poly(channels.mean(axis=1), rate, file_rate))


def batch_of_clips(
    processor: Any, clips: Sequence[Array], convolutions: Sequence[Sequence[int]], least_length: int
) -> dict[str, Array]:
    """Process clips into one batch.

    ``convolutions`` are the kernels and strides of a model that reads the waveform itself. Its
    clips are padded to the longest, and to at least ``least_length`` samples. For any other model,
    the processor makes a spectrogram and pads that in its own way. The processor also decides
    whether there is an attention mask, since some models were trained without one.
    """
    options: dict[str, Any] = {"sampling_rate": processor.sampling_rate, "return_tensors": "np"}
    if not convolutions:
        return dict(processor(list(clips), **options))
    samples = np.array([len(clip) for clip in clips])
    padded_length = max(least_length, int(samples.max()))
    batch = dict(processor(list(clips), padding="max_length", max_length=padded_length, **options))
    # Each convolution shortens a clip. What is left after the last is the frames of its output.
    frames = samples
    for kernel, stride in convolutions:
        frames = (frames - kernel) // stride + 1
    batch[FRAMES] = frames
    return batch
