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
from typing import IO, Any

from duelbench.protocol.failures import Unavailable

_USUAL_LIMIT_BYTES = 20 * 10**9
_LISTING, _PARTIAL = "entry.json", ".partial"
#: Nothing of another name is ever removed.
_OWN_NAME = re.compile(r"[a-z0-9_]+-[0-9a-f]{32}")


def usual_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "duelbench")


@dataclass(frozen=True)
class Entry:
    """It is not removed until it is released, or its process ends."""

    folder: Path
    was_built: bool
    _held: IO[bytes]

    def release(self) -> None:
        self._held.close()


class Cache:
    def __init__(self, home: str | Path, limit_bytes: int | None = None) -> None:
        self.home = Path(os.path.abspath(os.path.expanduser(home)))
        self.limit_bytes = limit_bytes or _USUAL_LIMIT_BYTES
        self._entries = self.home / "graphs"

    def entry(self, kind: str, key: Mapping[str, Any], build: Callable[[Path], None]) -> Entry:
        """``key`` is all that decides what ``build`` writes into the empty folder it is given."""
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        folder = self._entries / f"{kind}-{digest[:32]}"
        try:
            self._entries.mkdir(parents=True, exist_ok=True)
            with _alone_with(folder):
                if is_missing := not _is_whole(folder):
                    _build(folder, build)
                held = (folder / _LISTING).open("rb")
                fcntl.flock(held, fcntl.LOCK_SH)
                os.utime(folder / _LISTING)
        except OSError as error:
            raise Unavailable(
                f"cannot write {error.filename or folder}: {error.strerror}; "
                "set cache_dir to a folder that can be written and has room"
            ) from error
        self.trim()
        return Entry(folder, is_missing, held)

    def trim(self) -> None:
        """Remove what killed builds left, then the entries longest unused, down to the limit."""
        found = {p.with_name(p.name.removesuffix(_PARTIAL)) for p in self._entries.glob("*")}
        own = [path for path in found if _OWN_NAME.fullmatch(path.name) and not path.is_symlink()]
        uses = {folder: _use_of(folder) for folder in own}
        excess = sum(size for _, size in uses.values()) - self.limit_bytes
        for folder in sorted(uses, key=uses.__getitem__):
            # One that is being built, or is in use, refuses a lock and so stays.
            with contextlib.suppress(OSError), _alone_with(folder, fcntl.LOCK_NB):
                shutil.rmtree(_partial_of(folder), ignore_errors=True)
                if excess > 0:
                    with (folder / _LISTING).open("rb+") as listing:
                        fcntl.flock(listing, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        _remove(folder)
                    excess -= uses[folder][1]


@contextlib.contextmanager
def _alone_with(folder: Path, flags: int = 0) -> Iterator[None]:
    with folder.with_suffix(".lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | flags)
        yield


def _partial_of(folder: Path) -> Path:
    return folder.with_suffix(_PARTIAL)


def _sizes_in(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.name != _LISTING}


def _is_whole(folder: Path) -> bool:
    try:
        return bool(
            json.loads((folder / _LISTING).read_bytes()).items() <= _sizes_in(folder).items()
        )
    except (FileNotFoundError, ValueError, AttributeError):
        return False


def _use_of(folder: Path) -> tuple[float, int]:
    """When it was last used, and its bytes."""
    try:
        return (folder / _LISTING).stat().st_mtime, sum(_sizes_in(folder).values())
    except OSError:
        return 0, 0


def _remove(folder: Path) -> None:
    partial = _partial_of(folder)
    shutil.rmtree(partial, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(partial))


def _build(folder: Path, build: Callable[[Path], None]) -> None:
    _remove(folder)
    (partial := _partial_of(folder)).mkdir()
    try:
        build(partial)
        (partial / _LISTING).write_text(json.dumps(_sizes_in(partial)))
        for file in partial.iterdir():  # or a power cut could leave files of the right size, empty
            with file.open("rb") as written:
                os.fsync(written)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
