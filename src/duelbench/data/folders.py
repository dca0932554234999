"""A folder of images or audio, with its subfolders."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from duelbench.catalog.media import AUDIO, IMAGES
from duelbench.data.lines import refuse_lfs_pointer
from duelbench.errors import BadInput

SUFFIXES = {
    IMAGES: (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"),
    AUDIO: (".flac", ".mp3", ".ogg", ".opus", ".wav"),
}
MOST_FILES = 200_000
LARGEST_BYTES = 10**10
LONGEST_CLIP_S = 300
_MEDIA = {suffix: medium for medium, suffixes in SUFFIXES.items() for suffix in suffixes}


class Listing(NamedTuple):
    medium: str
    files: tuple[str, ...]  # relative to the folder, and sorted
    state: int  # changes when any of them does
    skipped: tuple[str, ...]  # the suffix of each other file


def _raise(error: OSError) -> None:
    raise error


def _visible_in(folder: Path) -> Iterator[Path]:
    """Hidden files are the system's: macOS puts a ._a.jpg beside a.jpg, and it is no image."""
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        folders[:] = (name for name in folders if not name.startswith("."))
        for name in folders:
            if Path(parent).resolve().is_relative_to(Path(parent, name).resolve()):
                raise BadInput(f"{name} links to a folder above it. Remove that link.")
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def listing_of(folder: Path) -> Listing:
    states: dict[str, tuple[int, ...]] = {}
    skipped, examples, size = [], {}, 0
    for count, path in enumerate(_visible_in(folder), 1):
        name = path.relative_to(folder).as_posix()
        if medium := _MEDIA.get(path.suffix.lower()):
            if not path.is_file():
                raise BadInput(f"{name} is not a file. Is it a broken link?")
            found = path.stat()
            states[name] = found.st_size, found.st_mtime_ns, found.st_ctime_ns
            examples[medium], size = name, size + found.st_size
        else:
            skipped.append(path.suffix.lower() or "no ending")
        if count > MOST_FILES or size > LARGEST_BYTES:
            raise BadInput(f"a folder may have {MOST_FILES:,} files and 10 GB. Give a part of it.")
    if not examples:
        raise BadInput(
            f"it holds no images or audio, whose names end in {', '.join(_MEDIA)}. "
            "For texts, name the file."
        )
    if len(examples) > 1:
        raise BadInput(
            f"it holds both images ({examples[IMAGES]}) and audio ({examples[AUDIO]}). "
            "Give each a folder of its own."
        )
    state = hash(frozenset(states.items()))
    return Listing(next(iter(examples)), tuple(sorted(states)), state, tuple(skipped))


def size_of(path: Path, medium: str) -> int:
    """Milliseconds of audio; all images are the same work. Reads no more than the header."""
    try:
        refuse_lfs_pointer(path, path.name)
        return _milliseconds(path) if medium == AUDIO else _checked_image(path)
    except BadInput:
        raise
    except Exception as error:  # each of the readers' formats fails in its own way
        raise BadInput(f"{path.name} cannot be read. Mend or remove it. ({error})") from None


def _checked_image(path: Path) -> int:
    from duelbench.portable.images import TooLarge, opened_image

    try:
        image = opened_image(path)
    except TooLarge as error:
        raise BadInput(f"{path.name}: {error}, or remove it.") from None
    with image:
        if image.mode.startswith(("I", "F")):  # Pillow would clip these, and leave them white
            raise BadInput(f"{path.name} has over 8 bits of grey. Save it with 8.")
    return 0


def _milliseconds(path: Path) -> int:
    import soundfile

    seconds = float(soundfile.info(os.fsencode(path)).duration)
    if not 0.1 <= seconds <= LONGEST_CLIP_S:
        raise BadInput(
            f"{path.name} lasts {seconds:.4g} s, and a clip may last from 0.1 to "
            f"{LONGEST_CLIP_S} s. Split or remove it."
        )
    return round(seconds * 1000)
