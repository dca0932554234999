"""Writes that happen whole or not at all, and survive a power cut."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from duelbench.errors import StoreError

PARTIAL = ".partial"


def _write(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: Path, text: str) -> None:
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
    """``files`` by their relative paths. The folder appears with all of them, or not at all."""
    partial = folder.with_name(folder.name + PARTIAL)
    at = folder
    try:
        shutil.rmtree(partial, ignore_errors=True)
        for name, data in files.items():
            at = folder / name
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            _write(partial / name, data)
        for inner in {(partial / name).parent for name in files} | {partial}:
            _sync(inner)
        partial.rename(folder)
        _sync(folder.parent)
    except OSError as error:
        shutil.rmtree(partial, ignore_errors=True)
        raise StoreError.of("write", at, error) from None
