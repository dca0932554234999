"""Very large images are refused, and others are read as the pipeline reads them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from duelbench.catalog.media import IMAGES
from duelbench.data import folders
from duelbench.errors import BadInput
from duelbench.portable import images


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ((13_000, 13_000), "13,000 x 13,000 pixels, and the limit is 70 megapixels"),
        ((20_000, 20_000), "too many pixels"),
        ((2, 5000), "1,000 times the other"),
    ],
)
def test_an_image_past_a_limit_is_refused_from_its_header(tmp_path, size, words):
    Image.new("RGB", (1, 1)).save(path := tmp_path / "a.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(BadInput, match=f"a.png: .*{words}"):
        folders.size_of(path, IMAGES)
    with pytest.raises(ValueError, match=words):
        images.read_image(path, is_grey=False)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_an_image_has_the_pixels_that_the_pipeline_reads(tmp_path, mode):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 8, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    Image.fromarray(pixels).convert(mode).save(path := tmp_path / "a.jpg", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    assert expected.shape == (8, 5, 3)
    np.testing.assert_array_equal(images.read_image(path, is_grey=False), expected)
