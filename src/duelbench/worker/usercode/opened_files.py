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
#: inotify's bits for a file that was opened, and for one that was closed without being writable.
_IN_OPEN = 0x20
_IN_CLOSE_NOWRITE = 0x10
#: An event of inotify: the watch, what happened, a cookie, and the length of the name that follows.
_EVENT = struct.Struct("iIII")
_READ_BYTES = 2**20


def is_machine_code(path: Path) -> bool:
    """Return whether a file is a compiled library or program."""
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
    is_running: dict[str, bool] = {}
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        _span, rights, _offset, _device, _inode, *name = line.split(maxsplit=5)
        if name and name[0].startswith(b"/"):  # others have no name, or one like "[heap]"
            path = os.fsdecode(name[0]).removesuffix(" (deleted)")
            is_running[path] = is_running.get(path, False) or b"x" in rights
    return is_running


class OpenedByPython:
    """Collects the files that Python reads or loads in this process, from now on."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        sys.addaudithook(self._on_audit_event)

    def take(self) -> set[str]:
        """Return the files since the last call, with their links resolved."""
        paths = self._paths
        self._paths = set()
        return {os.path.realpath(path) for path in paths}

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "ctypes.dlopen"):
            return
        if not isinstance(arguments[0], str | bytes | os.PathLike):  # it is a descriptor, or None
            return
        path = os.fsdecode(arguments[0])
        if event == "open":
            flags = arguments[2]
            if (flags & os.O_ACCMODE) == os.O_WRONLY:
                return
        elif "/" not in path:  # the system's loader looks elsewhere for a bare name
            return
        self._paths.add(os.path.abspath(path))


class OpenedByAnyone:
    """Collects the files in some folders that are opened, also by native code or a subprocess.

    Linux does not say by which process. On other systems, nothing is collected.
    """

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders_by_watch: dict[int, Path] = {}
        if sys.platform != "linux":
            return
        system = ctypes.CDLL(None)
        self._descriptor = system.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        wanted_events = _IN_OPEN | _IN_CLOSE_NOWRITE
        for folder in folders:
            watch = system.inotify_add_watch(self._descriptor, os.fsencode(folder), wanted_events)
            if watch >= 0:
                self._folders_by_watch[watch] = folder

    def take(self) -> dict[str, bool]:
        """Return the files since the last call, each with whether it is known to be only read."""
        is_only_read: dict[str, bool] = {}
        events = self._read_waiting_events()
        offset = 0
        while offset < len(events):
            watch, happened, _cookie, name_length = _EVENT.unpack_from(events, offset)
            name_start = offset + _EVENT.size
            offset = name_start + name_length
            name = os.fsdecode(events[name_start:offset].rstrip(b"\0"))
            if name and watch in self._folders_by_watch:
                path = str(self._folders_by_watch[watch] / name)
                was_read = bool(happened & _IN_CLOSE_NOWRITE)
                is_only_read[path] = is_only_read.get(path, False) or was_read
        return is_only_read

    def _read_waiting_events(self) -> bytes:
        if not self._folders_by_watch:
            return b""
        events = b""
        while True:
            try:
                events += os.read(self._descriptor, _READ_BYTES)
            except BlockingIOError:
                return events
