"""A text file's lines, from its bytes."""

import codecs
import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from duelbench.errors import BadInput

#: The most that a file of data may have, packed or unpacked.
LARGEST_BYTES = 2 * 10**9
LONGEST_LINE = 10**6  # characters
#: Half of a UTF-16 pair, which is no character. No tokeniser takes a text that holds one.
SURROGATE = re.compile("[\ud800-\udfff]")

_CHARACTERS_AT_ONCE = 10**6
_CHARACTERS_OF_THE_BEGINNING = 1000
#: Python's names for a file that begins with a byte order mark, and the encoding that each means.
_ENCODINGS_OF_MARKS = {"utf-8-sig": "utf-8", "utf-16": "utf-16", "utf-32": "utf-32"}
_START_OF_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
#: This handler of errors decodes a wrong byte as a null character, so that its line is found.
_AS_NULL = "duelbench.null"
codecs.register_error(_AS_NULL, lambda error: ("\0", error.end))


def refuse_lfs_pointer(path: Path, name: str = "it") -> None:
    """Refuse the stand-in that a clone has where Git LFS did not fetch, and call it ``name``."""
    with path.open("rb") as file:
        if file.read(len(_START_OF_LFS_POINTER)) == _START_OF_LFS_POINTER:
            raise BadInput(
                f"{name} is a Git LFS pointer, as its line 1 shows, and not the file itself. "
                "Fetch that with git lfs pull."
            )


@dataclass(frozen=True)
class TextFile:
    """A file of text, which may be packed with gzip. Each method reads it from its start."""

    path: Path
    #: As the user gave it. Without one, it is UTF-8 or what its byte order mark says.
    encoding: str | None

    def lines(self, longest: int = LONGEST_LINE) -> Iterator[str]:
        """Yield each line with its ending. One that is too long is refused before it is whole."""
        longest_with_ending = longest + len("\r\n")
        with self._opened() as file:
            number = 0
            characters = 0
            while line := file.readline(longest_with_ending):
                number += 1
                characters += len(line)
                if len(line) > longest and len(line.rstrip("\r\n")) > longest:
                    raise BadInput(f"line {number} has over {longest:,} characters. Split it.")
                if "\0" in line:
                    raise self._not_text(f"line {number}")
                if characters > LARGEST_BYTES:
                    raise BadInput("it unpacks to more than the limit of 2 GB. Give a part of it.")
                yield line

    def whole(self, longest: int) -> str:
        """Return all its text, or refuse it as soon as it has more than ``longest`` characters."""
        parts = []
        characters = 0
        with self._opened() as file:
            while part := file.read(_CHARACTERS_AT_ONCE):
                parts.append(part)
                characters += len(part)
                if characters > longest:
                    raise BadInput(
                        f"it has over {longest:,} characters, and would be read whole. "
                        "Give a part of it, or save it with one row a line."
                    )
        text = "".join(parts)
        if "\0" in text:
            number = text.count("\n", 0, text.index("\0")) + 1
            raise self._not_text(f"line {number}")
        return text

    def beginning(self) -> str:
        """Return its first characters that are not white space."""
        with self._opened() as file:
            return file.read(_CHARACTERS_OF_THE_BEGINNING).lstrip()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[io.TextIOWrapper]:
        is_packed = self.path.suffix.lower() == ".gz"
        try:
            with gzip.open(self.path) if is_packed else self.path.open("rb") as file:
                encoding = self._encoding_for(first_bytes=file.peek(4))
                with io.TextIOWrapper(file, encoding, errors=_AS_NULL, newline="") as text:
                    yield text
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise BadInput("it is no gzip file, or is cut off. Pack or fetch it again.") from None
        except UnicodeError:
            raise self._not_text("it") from None

    def _encoding_for(self, first_bytes: bytes) -> str:
        """Return the encoding that a byte order mark gives, or else the user's, or else UTF-8."""
        detected = json.detect_encoding(first_bytes)  # It also guesses, but only a mark counts.
        if detected not in _ENCODINGS_OF_MARKS:
            return self.encoding or "utf-8"
        marked = _ENCODINGS_OF_MARKS[detected]
        if self.encoding and not self.encoding.startswith(marked):
            raise BadInput(
                f"it begins with the mark of {marked.upper()}, which contradicts "
                f"encoding={self.encoding}. Leave that key out."
            )
        return detected

    def _not_text(self, where: str) -> BadInput:
        return BadInput(
            f"{where} is not {self.encoding or 'UTF-8'} text, or holds a null character. Name "
            "the file's encoding, such as encoding=cp1252 for Excel in Western Europe and America, "
            "or encoding=utf-16-le. If it is packed with gzip, end its name in .gz."
        )
