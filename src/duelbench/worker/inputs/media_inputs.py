"""Images and audio as batches, by the checkpoint's own processor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from duelbench.catalog import heads
from duelbench.catalog.media import IMAGES
from duelbench.core.inputs import UNPADDED, stacked
from duelbench.worker.backend import Array, Unavailable, Unsupported
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models.model_config import TIMM
from duelbench.worker.models.tokenisers import pieces_of

_USUAL_SIZE, _USUAL_RATE = 224, 16_000
#: For a model that takes clips of any length.
_SEEDED_CLIP_S = 5
_FRAMES_PER_S = 100  # of a spectrogram
_ONE_AFTER_ANOTHER = (
    "the model takes no mask and would hear padding, so within a batch, clips of different "
    "lengths run one after another"
)


def processor_of(checkpoint: Checkpoint) -> Any:
    """None for a preset, and for a checkpoint that was saved without one."""
    job, files = checkpoint.job, checkpoint.files
    names = ("preprocessor_config.json", "processor_config.json")
    is_timm = checkpoint.model_type == TIMM  # whose config.json describes its processor too
    if job.config or not (is_timm or any(map(files.file, names))):
        return None
    is_image = checkpoint.medium == IMAGES
    auto = transformers.AutoImageProcessor if is_image else transformers.AutoFeatureExtractor
    try:
        return auto.from_pretrained(
            job.source, revision=files.revision, trust_remote_code=job.trust_remote_code
        )
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(f"the processor of {job.source} does not load ({cause})") from error


def _arguments(checkpoint: Checkpoint, processed: Any) -> dict[str, Array]:
    arrays = {name: np.asarray(array) for name, array in processed.items()}
    batch = {
        n: a.astype(np.float32 if a.dtype.kind == "f" else np.int64) for n, a in arrays.items()
    }
    if checkpoint.kind == "encoder-decoder" and checkpoint.medium != IMAGES:
        shape = (len(next(iter(batch.values()))), 1)
        batch["decoder_input_ids"] = np.full(shape, checkpoint.config.decoder_start_token_id)
    return batch


def seeded(
    checkpoint: Checkpoint, rows: int, is_check: bool = False
) -> tuple[dict[str, Array], float | None]:
    """Noise of the size that the model gets in use, and for audio the seconds of each clip."""
    config, processor = checkpoint.config, processor_of(checkpoint)
    generator = np.random.default_rng([checkpoint.job.seed, int(is_check)])

    def noise(*shape: int) -> Array:
        return generator.standard_normal((rows, *shape), np.float32)

    seconds: float | None = None
    if checkpoint.medium == IMAGES:
        size = getattr(config, "image_size", None) or _USUAL_SIZE
        sides = (size, size) if isinstance(size, int) else size
        shape = (getattr(config, "num_channels", 3), *sides)
        if processor:
            from duelbench.portable.images import processed_image

            blank = np.zeros((*sides, shape[0]), np.uint8)
            shape = processed_image(processor, blank)["pixel_values"][0].shape
        found = {"pixel_values": noise(*shape)}
    elif checkpoint.model_type == "whisper":
        seconds = (frames := 2 * config.max_source_positions) / _FRAMES_PER_S
        found = {"input_features": noise(config.num_mel_bins, frames)}
    elif processor:
        seconds, rate = _SEEDED_CLIP_S, processor.sampling_rate
        found = processor([*noise(_SEEDED_CLIP_S * rate)], sampling_rate=rate, return_tensors="np")
    elif checkpoint.has_lengths:
        seconds, found = _SEEDED_CLIP_S, {"input_values": noise(_SEEDED_CLIP_S * _USUAL_RATE)}
    else:
        raise Unsupported(f"without its processor, the input of {checkpoint.model_type} is unknown")
    return _arguments(checkpoint, found), seconds


class _Files:
    lengths: list[int]
    longest = 1
    has_one_line_for_each_row = True

    def __init__(self, checkpoint: Checkpoint, paths: Sequence[Path]) -> None:
        self._checkpoint, self._paths = checkpoint, paths
        self._processor, self.classes = processor_of(checkpoint), labels_of(checkpoint)
        self.notes: list[str] = []
        if not self._processor:
            source = checkpoint.job.model or checkpoint.job.source
            raise Unavailable(f"{source} has no processor; save it there with save_pretrained")

    def _decode(self, path: Path) -> Array:
        raise NotImplementedError

    def _decoded(self, place: int) -> Array:
        try:
            return self._decode(self._paths[place])
        except (OSError, RuntimeError, SyntaxError, ValueError) as error:
            name = self._paths[place].name
            raise Unavailable(f"{name} cannot be read; mend or remove it ({error})") from error

    def preprocess(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        """What a deployment does for each batch, from the files on."""
        raise NotImplementedError

    def batch(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        return _arguments(self._checkpoint, self.preprocess(places, least_length))


class Images(_Files):
    def __init__(self, checkpoint: Checkpoint, paths: Sequence[Path]) -> None:
        super().__init__(checkpoint, paths)
        self.lengths = [1] * len(paths)

    def _decode(self, path: Path) -> Array:
        from duelbench.portable.images import read_image

        return read_image(path, is_grey(self._checkpoint))

    def preprocess(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        from duelbench.portable.images import batch_of_images, processed_image

        return batch_of_images([processed_image(self._processor, self._decoded(p)) for p in places])

    def readings(self, places: Sequence[int], batches: Sequence[Any]) -> dict[str, float]:
        return {}


class Clips(_Files):
    def __init__(self, checkpoint: Checkpoint, paths: Sequence[Path], padding: str) -> None:
        super().__init__(checkpoint, paths)
        self._rate = self._processor.sampling_rate
        whole = [len(self._decoded(place)) for place in range(len(paths))]
        self.longest = max(whole) if checkpoint.has_lengths else self._window()
        if not convolutions_of(checkpoint) and padding != "longest":
            name = checkpoint.model_type.capitalize()
            raise Unsupported(f"{name} pads clips in its own way, so leave out padding={padding}")
        self.lengths = [min(length, self.longest) for length in whole]
        hears_padding = convolutions_of(checkpoint) and not self._processor.return_attention_mask
        self._avoids_padding = (
            bool(hears_padding) and checkpoint.job.task == "predict" and padding != "max_length"
        )
        if self._avoids_padding and len(set(whole)) > 1:
            self.notes.append(_ONE_AFTER_ANOTHER)
        self._cut = sum(length > self.longest for length in whole)
        if self._cut:
            window = f"the model's window of {self.longest / self._rate:g} s"
            self.notes.append(f"{window} cut {self._cut:,} of {len(paths):,} clips")

    def _window(self) -> int:
        """Return how many samples a model hears that takes one length only."""
        if hasattr(self._processor, "n_samples"):
            return int(self._processor.n_samples)
        if hasattr(self._processor, "max_length"):  # in frames
            return int(self._processor.max_length * self._rate // _FRAMES_PER_S)
        raise Unsupported(f"duelbench cannot batch clips for {self._checkpoint.model_type}")

    def _decode(self, path: Path) -> Array:
        from duelbench.portable.clips import read_clip

        return read_clip(path, self._rate)

    def preprocess(self, places: Sequence[int], least_length: int) -> dict[str, Array]:
        from duelbench.portable.clips import batch_of_clips

        clips = [self._decoded(place) for place in places]
        convolutions, lengths = convolutions_of(self._checkpoint), [len(clip) for clip in clips]
        if not self._avoids_padding or len(set(lengths)) == 1:
            return batch_of_clips(self._processor, clips, convolutions, least_length)
        # One by one, since the processor would count padding into a clip's mean and variance.
        alone = [batch_of_clips(self._processor, [clip], convolutions, 0) for clip in clips]
        batch = {name: stacked([one[name][0] for one in alone]) for name in alone[0]}
        return batch | {UNPADDED: np.array(lengths)}

    def readings(self, places: Sequence[int], batches: Sequence[Any]) -> dict[str, float]:
        heard = sum(self.lengths[place] for place in places)
        if self._avoids_padding:
            heard_share = 1.0
        elif convolutions_of(self._checkpoint):
            heard_share = heard / sum(batch["input_values"].size for batch in batches)
        elif self._checkpoint.has_lengths:
            heard_share = np.concatenate([b["attention_mask"].ravel() for b in batches]).mean()
        else:
            heard_share = heard / (len(places) * self.longest)
        return {
            "timed_audio_s": heard / self._rate,
            "padding_share": 1 - float(heard_share),
            "cut_rows": self._cut,
        }


def is_grey(checkpoint: Checkpoint) -> bool:
    return bool(getattr(checkpoint.config, "num_channels", 3) == 1)


def convolutions_of(checkpoint: Checkpoint) -> list[tuple[int, int]]:
    """Return the kernels and strides with which it reads a waveform, if it does."""
    kernels, strides = (getattr(checkpoint.config, f"conv_{n}", ()) for n in ("kernel", "stride"))
    return list(zip(kernels, strides, strict=False))


def labels_of(checkpoint: Checkpoint) -> list[str]:
    """Return the names of its classes, or for speech the piece of text of each id."""
    is_speech = checkpoint.head.kind is heads.SPEECH
    return pieces_of(checkpoint.tokenizer) if is_speech else checkpoint.classes
