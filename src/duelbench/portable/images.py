"""From image files to a batch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from duelbench.portable.rows import Array


def read_image(file: str | Path, is_grey: bool) -> Array:
    """Return its pixels with the channels last, turned upright as the camera noted."""
    with Image.open(file) as image:
        upright = ImageOps.exif_transpose(image).convert("L" if is_grey else "RGB")
    return np.atleast_3d(np.asarray(upright))


def batch_of_images(processor: Any, images: Sequence[Array]) -> dict[str, Array]:
    if hasattr(processor, "val_transforms"):  # timm's, which cannot be told where channels are
        processed = processor([Image.fromarray(image) for image in images])
    else:
        processed = processor(list(images), input_data_format="channels_last")
    return {name: np.asarray(array) for name, array in processed.items()}
