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
    """Return the mean of its channels, at this sampling rate."""
    channels, own_rate = soundfile.read(os.fsencode(file), dtype="float32", always_2d=True)
    return np.asarray(resample_poly(channels.mean(axis=1), rate, own_rate))


def batch_of_clips(
    processor: Any, clips: Sequence[Array], convolutions: Sequence[Sequence[int]], least_length: int
) -> dict[str, Array]:
    """``convolutions`` are the kernels and strides of a model that reads the waveform itself.

    For any other model, the processor makes a spectrogram and pads that in its own way. It also
    says whether there is an attention mask: some models were trained without one.
    """
    options: dict[str, Any] = {"sampling_rate": processor.sampling_rate, "return_tensors": "np"}
    if not convolutions:
        return dict(processor(list(clips), **options))
    frames = np.array([len(clip) for clip in clips])
    options |= {"padding": "max_length", "max_length": max(least_length, int(frames.max()))}
    for kernel, stride in convolutions:
        frames = (frames - kernel) // stride + 1
    return {**processor(list(clips), **options), FRAMES: frames}
