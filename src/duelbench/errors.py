"""Errors that reach the user as one message, without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Sequence

from duelbench.core.secrecy import without_passwords


class DuelbenchError(Exception):
    exit_code = 1

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class BadInput(DuelbenchError):
    """Says what is wrong, with the value, and what to do next."""

    exit_code = 2


class StoreError(DuelbenchError):
    """A file or the tracking server could not be read or written."""

    @classmethod
    def of(cls, verb: str, path: object, error: OSError) -> "StoreError":
        cure = "Free some space" if error.errno == errno.ENOSPC else "Check the path and its rights"
        return cls(f"cannot {verb} {path}: {error.strerror or error}. {cure}.")


class Damaged(StoreError):
    """A file was read, or is surely gone, and is not what was written."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(word.lower(), names)
    close.sort(key=lambda name: sorted(name) != sorted(word.lower()))  # modle is model, not module
    close = close or [name for name in names if word and word.lower() in name]
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."


def one_after_another(words: Sequence[str], conjunction: str) -> str:
    """Return the words as a sentence lists them: "a, b and c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"
