"""Writes that happen whole or not at all, and survive a power cut."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from duelbench.errors import StoreError

#: Ends the name of a file or folder that is still being written.
PARTIAL = ".partial"


def write_file(path: Path, text: str) -> None:
    """Write or replace a text file in one step."""
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    try:
        _write(partial, text.encode(errors="replace"))
        partial.replace(path)
        _sync(path.parent)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise StoreError.of("write", path, error) from None


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write a new folder, which appears with all its files or not at all.

    ``files`` are by their paths within it.
    """
    partial = folder.with_name(folder.name + PARTIAL)
    being_written = folder  # for the error's message
    try:
        shutil.rmtree(partial, ignore_errors=True)
        for name, data in files.items():
            being_written = folder / name
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            _write(partial / name, data)
        for parent in {(partial / name).parent for name in files} | {partial}:
            _sync(parent)
        partial.rename(folder)
        _sync(folder.parent)
    except OSError as error:
        shutil.rmtree(partial, ignore_errors=True)
        raise StoreError.of("write", being_written, error) from None


def _write(path: Path, data: bytes) -> None:
    """Write a file, and wait until its content is on the disk."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    """Wait until the names in a folder are on the disk."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
