"""Let a sweep outlive whoever reads its output."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast


class _OutlivingStream:
    """A stream that discards its text once the reader, such as ``head``, has gone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


@contextlib.contextmanager
def outliving_readers() -> Iterator[None]:
    """Keep a closed pipe on standard output or standard error from ending the block."""
    stdout = cast(TextIO, _OutlivingStream(sys.stdout))
    stderr = cast(TextIO, _OutlivingStream(sys.stderr))
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        yield
