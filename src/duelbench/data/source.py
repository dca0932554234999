"""The file or folder that ``data`` names: where it is, its medium, and its digest."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from duelbench.catalog.media import TEXT
from duelbench.core.keys import Workload
from duelbench.data import folders
from duelbench.data.lines import LARGEST_BYTES
from duelbench.errors import BadInput

#: ``data=sample`` is the file that comes with duelbench.
SAMPLE = "sample"
_DIGEST_LENGTH = 16


def path_of(data: str) -> Path:
    """Return the file or folder that a value of ``data`` names."""
    return Path(__file__).with_name("sample.csv") if data == SAMPLE else Path(data)


@contextlib.contextmanager
def naming_in_errors(data: str) -> Iterator[None]:
    """Begin each refusal within the block with ``data=...``, and make one of an ``OSError``."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"data={data}: {error}") from None
    except FileNotFoundError:
        raise BadInput(f"data={data}: there is no such file or folder. Has it moved?") from None
    except OSError as error:
        raise BadInput(f"data={data} cannot be read: {error.strerror or error}.") from None


def is_on_texts(workload: Workload) -> bool:
    """Return whether the workload's inputs are tokens, and not images or audio."""
    if workload.seq_len:
        return True
    return workload.data is not None and not path_of(workload.data).is_dir()


def medium_in(data: str) -> str:
    """Return whether the data is text, images or audio."""
    with naming_in_errors(data):
        path = path_of(data)
        return folders.listing_of(path).medium if path.is_dir() else TEXT


def digest_of(data: str) -> str:
    """Return a hash of the data's content, or refuse data that is missing or too large."""
    with naming_in_errors(data):
        path = path_of(data)
        state = folders.FileState.of(path)
        if path.is_dir():
            return _folder_digest(path, folders.listing_of(path))
        if state.size_bytes > LARGEST_BYTES:
            size_gb = state.size_bytes / 1e9
            raise BadInput(f"it has {size_gb:.1f} GB, and the limit is 2 GB. Give a part of it.")
        if not path.is_file():
            raise BadInput("it is not a file.")
        return _file_digest(path, state)


@functools.lru_cache(maxsize=8)
def _file_digest(path: Path, _state: folders.FileState) -> str:
    """Hash a file. Its state is only part of the cache's key, so that a change is noticed."""
    return _hash_of(path)


@functools.lru_cache(maxsize=8)
def _folder_digest(folder: Path, listing: folders.Listing) -> str:
    """Hash a folder's files, and their names too, which give the order and the labels."""
    names_and_hashes = [(name, _hash_of(folder / name)) for name in listing.files]
    return hashlib.sha256(json.dumps(names_and_hashes).encode()).hexdigest()[:_DIGEST_LENGTH]


def _hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
