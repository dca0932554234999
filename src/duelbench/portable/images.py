"""From image files to a batch."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from duelbench.portable.rows import Array

#: More than a camera of 64 megapixels makes. A processor needs about 15 bytes for each.
MOST_PIXELS = 70 * 10**6
#: A processor enlarges an image until its shorter side fits, and the longer one grows with it.
MOST_ELONGATION = 1000


class TooLarge(ValueError):
    """An image that is sound, but past a limit."""


def opened_image(file: str | Path) -> Image.Image:
    """Open an image without reading its pixels, and refuse it if they would fill the memory.

    Decoding it at a smaller size would change the model's answers.
    """
    limit = f"the limit is {MOST_PIXELS // 10**6} megapixels. Scale it down"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(file)
        except Image.DecompressionBombError:
            raise TooLarge(f"the image has too many pixels, and {limit}") from None
    width, height = image.size
    if width * height > MOST_PIXELS:
        image.close()
        raise TooLarge(f"the image has {width:,} x {height:,} pixels, and {limit}")
    if max(width, height) > MOST_ELONGATION * min(width, height):
        image.close()
        raise TooLarge(
            f"the image has {width:,} x {height:,} pixels, and one side may be "
            f"{MOST_ELONGATION:,} times the other. Crop it"
        )
    return image


def read_image(file: str | Path, is_grey: bool) -> Array:
    """Return a file's pixels with the channels last, turned upright as the camera noted."""
    mode = "L" if is_grey else "RGB"
    with opened_image(file) as image:
        ImageOps.exif_transpose(image, in_place=True)
        # Converting copies all pixels, even to the mode that the image already has.
        converted = image if image.mode == mode else image.convert(mode)
        return np.atleast_3d(np.asarray(converted))


def processed_image(processor: Any, pixels: Array) -> dict[str, Array]:
    """Return a batch of this one image, so that only one is in memory at its full size."""
    if hasattr(processor, "val_transforms"):  # timm's, which cannot be told where channels are
        processed = processor([Image.fromarray(pixels)])
    else:
        processed = processor([pixels], input_data_format="channels_last")
    return {name: np.asarray(array) for name, array in processed.items()}


def batch_of_images(processed: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Join batches of one image each."""
    return {name: np.concatenate([image[name] for image in processed]) for name in processed[0]}
