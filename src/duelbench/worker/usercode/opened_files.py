"""Which files this process uses, however its code got at them."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

#: How libraries and programs begin: ELF, then Mach-O for one processor and for several.
_MARKS_OF_MACHINE_CODE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_IN_CLOSE_NOWRITE, _IN_OPEN = 0x10, 0x20
#: Of inotify: the watch, what happened, a cookie, and the length of the name that follows.
_EVENT = struct.Struct("iIII")


def is_machine_code(path: Path) -> bool:
    if not path.is_file():  # opening a pipe would wait for its writer
        return False
    try:
        with path.open("rb") as file:
            return file.read(4) in _MARKS_OF_MACHINE_CODE
    except OSError:
        return False


def mapped_files() -> dict[str, bool]:
    """Return the files in this process's memory, each with whether it runs as code."""
    if sys.platform == "darwin":
        system = ctypes.CDLL(None)
        system._dyld_get_image_name.restype = ctypes.c_char_p
        names = map(system._dyld_get_image_name, range(system._dyld_image_count()))
        return {os.path.realpath(os.fsdecode(name)): True for name in names if name}
    found: dict[str, bool] = {}
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        _span, rights, _offset, _device, _inode, *named = line.split(maxsplit=5)
        if named and named[0].startswith(b"/"):
            path = os.fsdecode(named[0]).removesuffix(" (deleted)")
            found[path] = found.get(path, False) or b"x" in rights
    return found


class OpenedByPython:
    """Collects the files that Python reads or loads in this process, from now on."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "ctypes.dlopen"):
            return
        if not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        path = os.fsdecode(arguments[0])
        if event == "open" and (arguments[2] & os.O_ACCMODE) == os.O_WRONLY:
            return
        if event == "open" or "/" in path:  # the system's loader looks elsewhere for a bare name
            self._paths.add(os.path.abspath(path))

    def take(self) -> set[str]:
        """Return those since the last call, with their links resolved."""
        paths, self._paths = self._paths, set()
        return set(map(os.path.realpath, paths))


class OpenedByAnyone:
    """Collects the files in some folders that are opened, also by native code or a subprocess.

    Linux does not say by which process. Other systems say nothing.
    """

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders: dict[int, Path] = {}  # by the number of the watch
        if sys.platform != "linux":
            return
        system = ctypes.CDLL(None)
        self._events = system.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        for folder in folders:
            path, wanted = os.fsencode(folder), _IN_OPEN | _IN_CLOSE_NOWRITE
            if (watch := system.inotify_add_watch(self._events, path, wanted)) >= 0:
                self._folders[watch] = folder

    def take(self) -> dict[str, bool]:
        """Return those since the last call, each with whether it is known to be only read."""
        found: dict[str, bool] = {}
        events, start = self._waiting_events(), 0
        while start < len(events):
            watch, happened, _cookie, length = _EVENT.unpack_from(events, start)
            start += _EVENT.size + length
            name = os.fsdecode(events[start - length : start].rstrip(b"\0"))
            if name and watch in self._folders:
                path = str(self._folders[watch] / name)
                found[path] = found.get(path, False) or bool(happened & _IN_CLOSE_NOWRITE)
        return found

    def _waiting_events(self) -> bytes:
        events = b""
        while self._folders:
            try:
                events += os.read(self._events, 1 << 20)
            except BlockingIOError:
                break
        return events
