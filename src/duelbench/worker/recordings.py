"""Images and audio as batches, by the checkpoint's own processor."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from duelbench.media import IMAGES
from duelbench.worker.backend import Array, Unavailable, Unsupported
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.texts import tokenizer_of

_USUAL_SIZE, _USUAL_RATE = 224, 16_000
#: For a model that takes clips of any length.
_SEEDED_CLIP_S = 5
_FRAMES_PER_S = 100  # of Whisper's spectrogram


def processor_of(checkpoint: Checkpoint) -> Any:
    """None for a preset, and for a checkpoint that was saved without one."""
    job, files = checkpoint.job, checkpoint.files
    names = ("preprocessor_config.json", "processor_config.json")
    if job.config or not any(map(files.file, names)):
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
            blank = [np.zeros((*sides, shape[0]), np.uint8)]
            shape = processor(blank, input_data_format="channels_last")["pixel_values"][0].shape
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

    def __init__(self, checkpoint: Checkpoint, paths: Sequence[Path]) -> None:
        self._checkpoint, self._paths, self._processor = (
            checkpoint,
            paths,
            processor_of(checkpoint),
        )
        self.notes: list[str] = []
        if not self._processor:
            source = checkpoint.job.model or checkpoint.job.source
            raise Unavailable(f"{source} has no processor; save it there with save_pretrained")

    def _decode(self, path: Path) -> Any:
        raise NotImplementedError

    def _decoded(self, place: int) -> Any:
        try:
            return self._decode(self._paths[place])
        except (OSError, RuntimeError, SyntaxError, ValueError) as error:
            name = self._paths[place].name
            raise Unavailable(f"{name} cannot be read; mend or remove it ({error})") from error

    def preprocess(self, places: Sequence[int]) -> Any:
        """What a deployment does for each batch, from the files on."""
        raise NotImplementedError

    def batch(self, places: Sequence[int]) -> dict[str, Array]:
        return _arguments(self._checkpoint, self.preprocess(places))


class Images(_Files):
    def __init__(self, checkpoint: Checkpoint, paths: Sequence[Path]) -> None:
        super().__init__(checkpoint, paths)
        self.lengths, self.classes = [1] * len(paths), checkpoint.classes

    def _decode(self, path: Path) -> Any:
        from PIL import Image, ImageOps

        is_grey = getattr(self._checkpoint.config, "num_channels", 3) == 1
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image).convert("L" if is_grey else "RGB")
        return np.atleast_3d(np.asarray(upright))

    def preprocess(self, places: Sequence[int]) -> Any:
        images = list(map(self._decoded, places))
        return self._processor(images, input_data_format="channels_last")

    def readings(self, places: Sequence[int], batches: Sequence[Any]) -> dict[str, float]:
        return {}


class Clips(_Files):
    def __init__(self, checkpoint: Checkpoint, paths: Sequence[Path], padding: str) -> None:
        super().__init__(checkpoint, paths)
        self._rate, self._padding = self._processor.sampling_rate, padding
        whole = [len(self._decoded(place)) for place in range(len(paths))]
        if checkpoint.has_lengths:
            self.longest = max(whole)
        elif checkpoint.model_type != "whisper":
            raise Unsupported(f"duelbench cannot batch clips for {checkpoint.model_type}")
        elif padding != "longest":
            raise Unsupported(f"Whisper pads every clip alike, so leave out padding={padding}")
        else:
            self.longest = self._processor.n_samples
        self.lengths = [min(length, self.longest) for length in whole]
        self._cut = sum(length > self.longest for length in whole)
        if self._cut:
            window = f"Whisper's window of {self.longest / self._rate:g} s"
            self.notes.append(f"{window} cut {self._cut:,} of {len(paths):,} clips")
        self.classes = pieces_of(checkpoint) if checkpoint.head.kind == "speech" else []

    def _decode(self, path: Path) -> Array:
        import soundfile
        from scipy.signal import resample_poly

        channels, rate = soundfile.read(os.fsencode(path), dtype="float32", always_2d=True)
        clip: Array = resample_poly(channels.mean(axis=1), self._rate, rate)
        return clip

    def preprocess(self, places: Sequence[int]) -> Any:
        """The processor says whether there is a mask: some models were trained without one."""
        is_fixed = self._padding == "max_length" or not self._checkpoint.has_lengths
        return self._processor(
            list(map(self._decoded, places)),
            sampling_rate=self._rate,
            return_tensors="np",
            padding="max_length" if is_fixed else "longest",
            max_length=self.longest if is_fixed else None,
        )

    def readings(self, places: Sequence[int], batches: Sequence[Any]) -> dict[str, float]:
        heard = sum(self.lengths[place] for place in places)
        if self._checkpoint.has_lengths:
            padded = sum(batch["input_values"].size for batch in batches)
        else:
            padded = len(places) * self.longest
        return {
            "timed_audio_s": heard / self._rate,
            "padding_share": 1 - heard / padded,
            "cut_rows": self._cut,
        }


def pieces_of(checkpoint: Checkpoint) -> list[str]:
    """Each id's part of a transcript, with a space wherever a word begins or ends."""
    tokenizer = tokenizer_of(checkpoint)
    space = getattr(tokenizer, "word_delimiter_token", None) or "Ġ"
    silent = set(tokenizer.all_special_tokens) - {space}
    pieces = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    return ["" if one in silent else (one or "").replace(space, " ") for one in pieces]
