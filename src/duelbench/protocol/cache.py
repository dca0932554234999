"""Folders that are dear to build, kept for later workers and sweeps.

An entry is built under another name and then renamed, so it is either whole or absent. One lock
lets a single process build or remove it. Another, on its listing, is shared by those that use it.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from duelbench.protocol.failures import Unavailable

_USUAL_LIMIT_BYTES = 20 * 10**9
#: The file in an entry that lists the others with their sizes. Its time is that of the last use.
_LISTING = "entry.json"
#: Ends the name of an entry that is being built or removed.
_PARTIAL = ".partial"
_DIGITS_OF_KEY = 32
#: Nothing of another name is ever removed.
_NAME_OF_ENTRY = re.compile(rf"[a-z0-9_]+-[0-9a-f]{{{_DIGITS_OF_KEY}}}")


def usual_home() -> Path:
    """Return the cache's folder where ``cache_dir`` is not set."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "duelbench")


@dataclass(frozen=True)
class Entry:
    """A folder in the cache. It is not removed until it is released, or its process ends."""

    folder: Path
    was_built: bool
    _locked_listing: IO[bytes]

    def release(self) -> None:
        self._locked_listing.close()


class _Usage(NamedTuple):
    last_used_s: float
    size_bytes: int


class Cache:
    def __init__(self, home: str | Path, limit_bytes: int | None = None) -> None:
        self.home = Path(os.path.abspath(os.path.expanduser(home)))
        self.limit_bytes = limit_bytes or _USUAL_LIMIT_BYTES
        self._entries = self.home / "graphs"

    def entry(self, kind: str, key: Mapping[str, Any], build: Callable[[Path], None]) -> Entry:
        """Return the entry for this key, and have it built first if it is missing or damaged.

        ``key`` is all that decides what ``build`` writes into the empty folder that it is given.
        ``kind`` begins the folder's name.
        """
        folder = self._folder_for(kind, key)
        try:
            self._entries.mkdir(parents=True, exist_ok=True)
            with _alone_with(folder):
                is_missing = not _is_whole(folder)
                if is_missing:
                    _build(folder, build)
                listing = (folder / _LISTING).open("rb")
                fcntl.flock(listing, fcntl.LOCK_SH)
                os.utime(folder / _LISTING)
        except OSError as error:
            raise Unavailable(
                f"cannot write {error.filename or folder}: {error.strerror}; "
                "set cache_dir to a folder that can be written and has room"
            ) from error
        self.trim()
        return Entry(folder, is_missing, listing)

    def has(self, kind: str, key: Mapping[str, Any]) -> bool:
        """Return whether ``entry`` would now find this key's entry, and so build nothing."""
        folder = self._folder_for(kind, key)
        return os.path.isdir(folder) and _is_whole(folder)

    def _folder_for(self, kind: str, key: Mapping[str, Any]) -> Path:
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        return self._entries / f"{kind}-{digest[:_DIGITS_OF_KEY]}"

    def trim(self) -> None:
        """Remove what killed builds left, then the entries longest unused, down to the limit."""
        usages = {folder: _usage_of(folder) for folder in self._folders_of_entries()}
        excess_bytes = sum(usage.size_bytes for usage in usages.values()) - self.limit_bytes
        for folder in sorted(usages, key=lambda folder: usages[folder]):
            # One that is being built, or is in use, refuses a lock and so stays.
            with contextlib.suppress(OSError), _alone_with(folder, fcntl.LOCK_NB):
                shutil.rmtree(_partial_of(folder), ignore_errors=True)
                if excess_bytes > 0:
                    _remove_unless_in_use(folder)
                    excess_bytes -= usages[folder].size_bytes

    def _folders_of_entries(self) -> set[Path]:
        """Return the folder of each entry, even of one of which only a partial build exists."""
        paths = {
            path.with_name(path.name.removesuffix(_PARTIAL)) for path in self._entries.glob("*")
        }
        return {
            path for path in paths if _NAME_OF_ENTRY.fullmatch(path.name) and not path.is_symlink()
        }


@contextlib.contextmanager
def _alone_with(folder: Path, flags: int = 0) -> Iterator[None]:
    """Hold the lock without which no process builds or removes this entry."""
    with folder.with_suffix(".lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | flags)
        yield


def _partial_of(folder: Path) -> Path:
    return folder.with_suffix(_PARTIAL)


def _sizes_in(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.name != _LISTING}


def _is_whole(folder: Path) -> bool:
    """Return whether every file that was built is still there, with the size that it had."""
    try:
        listed_sizes = json.loads((folder / _LISTING).read_bytes())
        return bool(listed_sizes.items() <= _sizes_in(folder).items())
    except (FileNotFoundError, ValueError, AttributeError):
        return False


def _usage_of(folder: Path) -> _Usage:
    """Return when the entry was last used, and its size. One that cannot be read has zeros."""
    try:
        return _Usage((folder / _LISTING).stat().st_mtime, sum(_sizes_in(folder).values()))
    except OSError:
        return _Usage(0, 0)


def _remove_unless_in_use(folder: Path) -> None:
    """Remove the entry, or raise ``OSError`` if a process holds it."""
    with (folder / _LISTING).open("rb+") as listing:
        fcntl.flock(listing, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _remove(folder)


def _remove(folder: Path) -> None:
    """Remove the entry under another name, so that a kill cannot leave half of it in use."""
    partial = _partial_of(folder)
    shutil.rmtree(partial, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(partial))


def _build(folder: Path, build: Callable[[Path], None]) -> None:
    _remove(folder)
    partial = _partial_of(folder)
    partial.mkdir()
    try:
        build(partial)
        (partial / _LISTING).write_text(json.dumps(_sizes_in(partial)))
        for file in partial.iterdir():  # or a power cut could leave files of the right size, empty
            with file.open("rb") as written:
                os.fsync(written)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
