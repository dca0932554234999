"""Stop a subclass that changes its graph in ``job.scratch``, as those for earlier releases do.

No engine reads a graph from there, so such a subclass would be timed on the unchanged one. The
place holds a note, which no library can load, and a worker that finds it changed goes no further.
"""

import os
from pathlib import Path

from duelbench.protocol.failures import Unavailable

_UPGRADE = (
    "job.scratch no longer holds a copy of the graph; move the change into a function, and add "
    'that in the method passes(), as "Add a pass" in docs/reference/engines.md shows'
)


class Placeholder:
    """The note that lies where the graph's copy would, from ``fetch`` on."""

    def __init__(self, file: Path) -> None:
        self._file = file
        #: Until the graph is opened, only a subclass's own code runs.
        self._is_subclass_running = True
        file.unlink(missing_ok=True)
        file.write_text(_UPGRADE)
        os.utime(file, ns=(0, 0))  # so that even a write of the same bytes shows

    def check(self) -> None:
        """Raise if anything has written or removed the note. Call it before the graph is opened."""
        self._is_subclass_running = False
        if not self._file.exists() or self._file.stat().st_mtime_ns != 0:
            raise Unavailable(f"the backend changed {self._file.name}, but {_UPGRADE}")

    def explain(self, error: Exception) -> Exception:
        """Name the upgrade step in an error that may come from taking the note for a graph."""
        if str(self._file) in str(error):
            return Unavailable(f"the backend used {self._file.name}, but {_UPGRADE}")
        if self._is_subclass_running:
            hint = f"If the backend reads {self._file.name}: {_UPGRADE}"
            return RuntimeError(f"{type(error).__name__}: {str(error).strip()}. {hint}")
        return error
