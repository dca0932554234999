"""A folder of images or audio, with its subfolders."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from duelbench.catalog.media import AUDIO, IMAGES
from duelbench.data.lines import refuse_lfs_pointer
from duelbench.errors import BadInput

SUFFIXES = {
    IMAGES: (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"),
    AUDIO: (".flac", ".mp3", ".ogg", ".opus", ".wav"),
}
#: The limits of a folder. Its files of any kind count, and the bytes of its images or audio.
MOST_FILES = 200_000
LARGEST_BYTES = 10**10
SHORTEST_CLIP_S = 0.1
LONGEST_CLIP_S = 300
_MEDIA_BY_SUFFIX = {suffix: medium for medium, suffixes in SUFFIXES.items() for suffix in suffixes}


class FileState(NamedTuple):
    """What changes whenever a file's content does, and costs no reading."""

    size_bytes: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, path: Path) -> "FileState":
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Listing(NamedTuple):
    """The images or the clips in a folder."""

    medium: str
    #: Their paths within the folder, sorted.
    files: tuple[str, ...]
    #: A hash that changes when any of them does.
    state: int
    #: The suffix of each other file.
    skipped: tuple[str, ...]


def listing_of(folder: Path) -> Listing:
    """List a folder's images or clips, or refuse one that has both, neither or too many."""
    states: dict[str, FileState] = {}
    example_by_medium: dict[str, str] = {}
    skipped = []
    total_bytes = 0
    for count, path in enumerate(_visible_files_in(folder), 1):
        name = path.relative_to(folder).as_posix()
        medium = _MEDIA_BY_SUFFIX.get(path.suffix.lower())
        if medium is None:
            skipped.append(path.suffix.lower() or "no ending")
        elif path.is_file():
            states[name] = FileState.of(path)
            example_by_medium[medium] = name
            total_bytes += states[name].size_bytes
        else:
            raise BadInput(f"{name} is not a file. Is it a broken link?")
        if count > MOST_FILES or total_bytes > LARGEST_BYTES:
            raise BadInput(f"a folder may have {MOST_FILES:,} files and 10 GB. Give a part of it.")
    return Listing(
        medium=_only_medium(example_by_medium),
        files=tuple(sorted(states)),
        state=hash(frozenset(states.items())),
        skipped=tuple(skipped),
    )


def _visible_files_in(folder: Path) -> Iterator[Path]:
    """Yield the files in a folder and below it, through links too, but none that is hidden.

    Hidden files are the system's: macOS puts a ._a.jpg beside a.jpg, and it is no image.
    """
    for parent, subfolders, names in os.walk(folder, onerror=_raise, followlinks=True):
        # os.walk enters only those that are left in its list.
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in subfolders:
            if Path(parent).resolve().is_relative_to(Path(parent, name).resolve()):
                raise BadInput(f"{name} links to a folder above it. Remove that link.")
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _raise(error: OSError) -> None:
    """Raise what ``os.walk`` would pass over in silence."""
    raise error


def _only_medium(example_by_medium: Mapping[str, str]) -> str:
    if not example_by_medium:
        raise BadInput(
            f"it holds no images or audio, whose names end in {', '.join(_MEDIA_BY_SUFFIX)}. "
            "For texts, name the file."
        )
    if len(example_by_medium) > 1:
        raise BadInput(
            f"it holds both images ({example_by_medium[IMAGES]}) and audio "
            f"({example_by_medium[AUDIO]}). Give each a folder of its own."
        )
    (medium,) = example_by_medium
    return medium


def size_of(path: Path, medium: str) -> int:
    """Check a file by its header alone, and return how much work it is.

    That is its milliseconds for a clip, and 0 for an image, since all images are the same work.
    """
    try:
        refuse_lfs_pointer(path, path.name)
        if medium == AUDIO:
            return _duration_ms(path)
        _check_image(path)
        return 0
    except BadInput:
        raise
    except Exception as error:  # The reader of each format fails in its own way.
        raise BadInput(f"{path.name} cannot be read. Mend or remove it. ({error})") from None


def _check_image(path: Path) -> None:
    from duelbench.portable.images import TooLarge, opened_image

    try:
        image = opened_image(path)
    except TooLarge as error:
        raise BadInput(f"{path.name}: {error}, or remove it.") from None
    with image:
        if image.mode.startswith(("I", "F")):  # Pillow would clip these, and leave them white.
            raise BadInput(f"{path.name} has over 8 bits of grey. Save it with 8.")


def _duration_ms(path: Path) -> int:
    import soundfile

    duration_s = float(soundfile.info(os.fsencode(path)).duration)
    if not SHORTEST_CLIP_S <= duration_s <= LONGEST_CLIP_S:
        raise BadInput(
            f"{path.name} lasts {duration_s:.4g} s, and a clip may last from {SHORTEST_CLIP_S} to "
            f"{LONGEST_CLIP_S} s. Split or remove it."
        )
    return round(duration_s * 1000)
