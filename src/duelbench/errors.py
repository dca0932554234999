"""Errors that reach the user as one message, without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Sequence

from duelbench.core.secrecy import without_passwords


class DuelbenchError(Exception):
    """Ends a command with its message, from which passwords are removed, and its exit code."""

    exit_code = 1

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class BadInput(DuelbenchError):
    """A fault in what the user gave. It says what is wrong, with the value, and what to do."""

    exit_code = 2


class StoreError(DuelbenchError):
    """A file or the tracking server could not be read or written."""

    @classmethod
    def of(cls, verb: str, path: object, error: OSError) -> "StoreError":
        """Return the error for a failure to ``verb`` the path, such as to read or to write it."""
        cure = "Free some space" if error.errno == errno.ENOSPC else "Check the path and its rights"
        return cls(f"cannot {verb} {path}: {error.strerror or error}. {cure}.")


class Damaged(StoreError):
    """A file was read, or is surely gone, and is not what was written."""


def nearest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name closest to the word, or else all of them."""
    names = sorted(known)
    lowered = word.lower()
    similar = difflib.get_close_matches(lowered, names)
    # Swapped letters are the likeliest slip: modle means model, not module.
    with_same_letters = [name for name in similar if sorted(name) == sorted(lowered)]
    containing_it = [name for name in names if word and lowered in name]
    guesses = with_same_letters or similar or containing_it
    if guesses:
        return f"Did you mean {guesses[0]}?"
    return f"Choose from: {', '.join(names)}."


def one_after_another(words: Sequence[str], conjunction: str) -> str:
    """Return the words as a sentence lists them: "a, b and c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"
