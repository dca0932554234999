"""Images and audio as batches, by the checkpoint's own processor.

``portable.images`` and ``portable.clips`` are imported where they are used, since each needs
libraries that the other medium does without.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers

from duelbench.catalog.media import IMAGES
from duelbench.core.inputs import UNPADDED, stacked
from duelbench.protocol.failures import first_line_of
from duelbench.worker.backend import Array, Unavailable, Unsupported
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models.model_config import TIMM
from duelbench.worker.models.tokenisers import pieces_of

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
#: What is assumed of a model whose config and processor do not say.
_USUAL_SIDE_PIXELS = 224
_USUAL_SAMPLES_PER_S = 16_000
#: The length of a seeded clip, for a model that takes clips of any length.
_SEEDED_CLIP_S = 5
_SPECTROGRAM_FRAMES_PER_S = 100
_ONE_AFTER_ANOTHER = (
    "the model takes no mask and would hear padding, so within a batch, clips of different "
    "lengths run one after another"
)

#: Returns seeded noise for a whole batch, given the shape of one row.
Noise = Callable[..., Array]


def processor_of(checkpoint: Checkpoint) -> Any:
    """Return the checkpoint's processor, or None for a preset or if it was saved without one."""
    job, files = checkpoint.job, checkpoint.files
    if job.config:
        return None
    is_timm = checkpoint.model_type == TIMM  # whose config.json describes its processor too
    if not (is_timm or any(files.file(name) for name in _PROCESSOR_FILES)):
        return None
    if checkpoint.medium == IMAGES:
        auto_class = transformers.AutoImageProcessor
    else:
        auto_class = transformers.AutoFeatureExtractor
    try:
        return auto_class.from_pretrained(
            job.source, revision=files.revision, trust_remote_code=job.trust_remote_code
        )
    except (OSError, ValueError, ImportError) as error:
        cause = first_line_of(error)
        raise Unavailable(f"the processor of {job.source} does not load ({cause})") from error


def is_grey(checkpoint: Checkpoint) -> bool:
    """Return whether the model takes images with one channel."""
    return bool(getattr(checkpoint.config, "num_channels", 3) == 1)


def convolutions_of(checkpoint: Checkpoint) -> list[tuple[int, int]]:
    """Return the kernels and strides with which the model reads a waveform, if it does."""
    kernels = getattr(checkpoint.config, "conv_kernel", ())
    strides = getattr(checkpoint.config, "conv_stride", ())
    return list(zip(kernels, strides, strict=False))


def labels_of(checkpoint: Checkpoint) -> list[str]:
    """Return the names of the model's classes, or for speech the piece of text of each id."""
    if checkpoint.head.kind.is_transcript:
        return pieces_of(checkpoint.tokenizer)
    return checkpoint.classes


def _as_arguments(checkpoint: Checkpoint, processed: Any) -> dict[str, Array]:
    """Turn what a processor returned into the model's arguments, in float32 and int64."""
    batch = {}
    for name, values in processed.items():
        array = np.asarray(values)
        batch[name] = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
    if checkpoint.kind == "encoder-decoder" and checkpoint.medium != IMAGES:
        rows = len(next(iter(batch.values())))
        batch["decoder_input_ids"] = np.full((rows, 1), checkpoint.config.decoder_start_token_id)
    return batch


# Without data


class Seeded(NamedTuple):
    """A batch of noise."""

    batch: dict[str, Array]
    clip_s: float | None  # None for images


def seeded(checkpoint: Checkpoint, rows: int, is_check: bool = False) -> Seeded:
    """Return noise of the size that the model gets in use. The output check gets other noise."""
    processor = processor_of(checkpoint)
    generator = np.random.default_rng([checkpoint.job.seed, int(is_check)])

    def noise(*row_shape: int) -> Array:
        return generator.standard_normal((rows, *row_shape), np.float32)

    if checkpoint.medium == IMAGES:
        processed = {"pixel_values": noise(*_image_shape(checkpoint, processor))}
        clip_s = None
    else:
        processed, clip_s = _seeded_clips(checkpoint, processor, noise)
    return Seeded(_as_arguments(checkpoint, processed), clip_s)


def _image_shape(checkpoint: Checkpoint, processor: Any) -> tuple[int, ...]:
    """Return the shape in which the model gets one image, with its channels first."""
    size = getattr(checkpoint.config, "image_size", None) or _USUAL_SIDE_PIXELS
    sides = (size, size) if isinstance(size, int) else size
    channels = getattr(checkpoint.config, "num_channels", 3)
    if not processor:
        return (channels, *sides)
    from duelbench.portable.images import processed_image

    blank = np.zeros((*sides, channels), np.uint8)
    return tuple(processed_image(processor, blank)["pixel_values"][0].shape)


def _seeded_clips(checkpoint: Checkpoint, processor: Any, noise: Noise) -> Seeded:
    config = checkpoint.config
    if checkpoint.model_type == "whisper":
        frames = 2 * config.max_source_positions  # its encoder makes one position of two frames
        spectrograms = noise(config.num_mel_bins, frames)
        return Seeded({"input_features": spectrograms}, frames / _SPECTROGRAM_FRAMES_PER_S)
    if processor:
        rate = processor.sampling_rate
        clips = list(noise(_SEEDED_CLIP_S * rate))
        return Seeded(processor(clips, sampling_rate=rate, return_tensors="np"), _SEEDED_CLIP_S)
    if checkpoint.has_lengths:
        waveforms = noise(_SEEDED_CLIP_S * _USUAL_SAMPLES_PER_S)
        return Seeded({"input_values": waveforms}, _SEEDED_CLIP_S)
    raise Unsupported(f"without its processor, the input of {checkpoint.model_type} is unknown")


# The user's files


class _Files(ABC):
    """The user's rows, where each is a file. A row's *place* is its index among them."""

    #: For each row, its length: a clip's samples, or 1 for an image.
    lengths: list[int]
    longest = 1
    has_one_line_for_each_row = True

    def __init__(self, checkpoint: Checkpoint, paths: Sequence[Path]) -> None:
        self._checkpoint = checkpoint
        self._paths = paths
        self._processor = processor_of(checkpoint)
        self.classes = labels_of(checkpoint)
        self.notes: list[str] = []
        if not self._processor:
            source = checkpoint.job.model or checkpoint.job.source
            raise Unavailable(f"{source} has no processor; save it there with save_pretrained")

    @abstractmethod
    def preprocess(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        """Read and process these rows' files, as a deployment does for each batch."""

    def batch(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        """Return these rows as the batch that every setup is given."""
        return _as_arguments(self._checkpoint, self.preprocess(places, least_length))

    @abstractmethod
    def readings(self, places: Sequence[int], batches: Iterable[Any]) -> dict[str, float]:
        """Return figures by the names of ``Readings``, given the timed rows and their batches."""

    @abstractmethod
    def _decode(self, path: Path) -> Array:
        """Return a file's pixels or samples."""

    def _read(self, place: int) -> Array:
        path = self._paths[place]
        try:
            return self._decode(path)
        except (OSError, RuntimeError, SyntaxError, ValueError) as error:
            raise Unavailable(f"{path.name} cannot be read; mend or remove it ({error})") from error


class Images(_Files):
    def __init__(self, checkpoint: Checkpoint, paths: Sequence[Path]) -> None:
        super().__init__(checkpoint, paths)
        self.lengths = [1] * len(paths)

    def preprocess(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        from duelbench.portable.images import batch_of_images, processed_image

        processed = [processed_image(self._processor, self._read(place)) for place in places]
        return batch_of_images(processed)

    def readings(self, places: Sequence[int], batches: Iterable[Any]) -> dict[str, float]:
        return {}

    def _decode(self, path: Path) -> Array:
        from duelbench.portable.images import read_image

        return read_image(path, is_grey(self._checkpoint))


class Clips(_Files):
    def __init__(self, checkpoint: Checkpoint, paths: Sequence[Path], padding: str) -> None:
        super().__init__(checkpoint, paths)
        self._samples_per_s = self._processor.sampling_rate
        self._convolutions = convolutions_of(checkpoint)
        whole_lengths = [len(self._read(place)) for place in range(len(paths))]
        self.longest = max(whole_lengths) if checkpoint.has_lengths else self._window_samples()
        if not self._convolutions and padding != "longest":
            name = checkpoint.model_type.capitalize()
            raise Unsupported(f"{name} pads clips in its own way, so leave out padding={padding}")
        self.lengths = [min(length, self.longest) for length in whole_lengths]

        hears_padding = bool(self._convolutions) and not self._processor.return_attention_mask
        self._avoids_padding = (
            hears_padding and checkpoint.job.task_kind.predicts and padding != "max_length"
        )
        if self._avoids_padding and len(set(whole_lengths)) > 1:
            self.notes.append(_ONE_AFTER_ANOTHER)

        self._cut_rows = sum(length > self.longest for length in whole_lengths)
        if self._cut_rows:
            window = f"the model's window of {self.longest / self._samples_per_s:g} s"
            self.notes.append(f"{window} cut {self._cut_rows:,} of {len(paths):,} clips")

    def preprocess(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        from duelbench.portable.clips import batch_of_clips

        clips = [self._read(place) for place in places]
        lengths = [len(clip) for clip in clips]
        if not self._avoids_padding or len(set(lengths)) == 1:
            return batch_of_clips(self._processor, clips, self._convolutions, least_length)
        # One by one, since the processor would count padding into a clip's mean and variance.
        singles = [batch_of_clips(self._processor, [clip], self._convolutions, 0) for clip in clips]
        batch = {name: stacked([single[name][0] for single in singles]) for name in singles[0]}
        return batch | {UNPADDED: np.array(lengths)}

    def readings(self, places: Sequence[int], batches: Iterable[Any]) -> dict[str, float]:
        samples = sum(self.lengths[place] for place in places)
        if self._avoids_padding:
            audio_share = 1.0
        elif self._convolutions:
            audio_share = samples / sum(batch["input_values"].size for batch in batches)
        elif self._checkpoint.has_lengths:  # a spectrogram, whose mask marks the clip's own frames
            masks = [batch["attention_mask"].ravel() for batch in batches]
            audio_share = np.concatenate(masks).mean()
        else:  # each clip is padded to the model's window
            audio_share = samples / (len(places) * self.longest)
        return {
            "timed_audio_s": samples / self._samples_per_s,
            "padding_share": 1 - float(audio_share),
            "cut_rows": self._cut_rows,
        }

    def _decode(self, path: Path) -> Array:
        from duelbench.portable.clips import read_clip

        return read_clip(path, self._samples_per_s)

    def _window_samples(self) -> int:
        """Return how many samples a model hears that takes one length only."""
        if hasattr(self._processor, "n_samples"):
            return int(self._processor.n_samples)
        if hasattr(self._processor, "max_length"):
            frames = self._processor.max_length
            return int(frames * self._samples_per_s // _SPECTROGRAM_FRAMES_PER_S)
        raise Unsupported(f"duelbench cannot batch clips for {self._checkpoint.model_type}")
