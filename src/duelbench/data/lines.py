"""A text file's lines, from its bytes."""

import codecs
import contextlib
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from duelbench.errors import BadInput

LARGEST_BYTES = 2 * 10**9
LONGEST_LINE = 10**6  # characters
#: Half of a UTF-16 pair, which is no character. No tokeniser takes a text that holds one.
SURROGATE = re.compile("[\ud800-\udfff]")

_PART = 10**6  # characters
#: Python's names for a file that begins with a byte order mark, and the encoding that each means.
_MARKED = {"utf-8-sig": "utf-8", "utf-16": "utf-16", "utf-32": "utf-32"}
#: Decodes a wrong byte as a null character, so that it is found with its line.
_AS_NULL = "duelbench.null"
codecs.register_error(_AS_NULL, lambda error: ("\0", error.end))


def refuse_lfs_pointer(path: Path, name: str = "it") -> None:
    with path.open("rb") as file:
        if file.read(100).startswith(b"version https://git-lfs.github.com/spec/"):
            raise BadInput(
                f"{name} is a Git LFS pointer, as its line 1 shows, and not the file itself. "
                "Fetch that with git lfs pull."
            )


@dataclass(frozen=True)
class TextFile:
    path: Path
    #: As the user gave it. Without one, it is UTF-8 or what its byte order mark says.
    encoding: str | None

    def lines(self, longest: int = LONGEST_LINE) -> Iterator[str]:
        """Yield each line with its ending. One that is too long is refused before it is whole."""
        with self._opened() as file:
            characters = 0
            for number, line in enumerate(iter(lambda: file.readline(longest + 2), ""), 1):
                if len(line) > longest and len(line.rstrip("\r\n")) > longest:
                    raise BadInput(f"line {number} has over {longest:,} characters. Split it.")
                if "\0" in line:
                    raise self._not_text(f"line {number}")
                if (characters := characters + len(line)) > LARGEST_BYTES:
                    raise BadInput("it unpacks to more than the limit of 2 GB. Give a part of it.")
                yield line

    def whole(self, longest: int) -> str:
        with self._opened() as file:
            parts = list(itertools.islice(iter(lambda: file.read(_PART), ""), longest // _PART + 1))
        if sum(map(len, parts)) > longest:
            raise BadInput(
                f"it has over {longest:,} characters, and would be read whole. "
                "Give a part of it, or save it with one row a line."
            )
        if (wrong := (text := "".join(parts)).find("\0")) >= 0:
            number = text.count("\n", 0, wrong) + 1
            raise self._not_text(f"line {number}")
        return text

    def beginning(self) -> str:
        """Return its first characters that are not white space."""
        with self._opened() as file:
            return file.read(1000).lstrip()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[io.TextIOWrapper]:
        is_packed = self.path.suffix.lower() == ".gz"
        try:
            with gzip.open(self.path) if is_packed else self.path.open("rb") as file:
                encoding = self._encoding_after(json.detect_encoding(file.peek(4)))
                with io.TextIOWrapper(file, encoding, _AS_NULL, newline="") as text:
                    yield text
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise BadInput("it is no gzip file, or is cut off. Pack or fetch it again.") from None
        except UnicodeError:
            raise self._not_text("it") from None

    def _encoding_after(self, shown: str) -> str:
        """``shown`` is what the first bytes show. Only a mark counts."""
        if shown not in _MARKED:
            return self.encoding or "utf-8"
        if self.encoding and not self.encoding.startswith(_MARKED[shown]):
            raise BadInput(
                f"it begins with the mark of {_MARKED[shown].upper()}, which contradicts "
                f"encoding={self.encoding}. Leave that key out."
            )
        return shown

    def _not_text(self, where: str) -> BadInput:
        return BadInput(
            f"{where} is not {self.encoding or 'UTF-8'} text, or holds a null character. Name "
            "the file's encoding, such as encoding=cp1252 for Excel in Western Europe and America, "
            "or encoding=utf-16-le. If it is packed with gzip, end its name in .gz."
        )
