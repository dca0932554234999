"""When a race has to be over. An ordinary sweep sets neither time."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class Deadline:
    """Two times on ``time.monotonic``.

    All workers of a pool share one deadline, which may be moved at any time.
    """

    #: A cell that is still loading, compiling or answering then fails, and the others go on.
    ready_by: float = math.inf
    #: Turns end then, as soon as there are enough for an interval.
    done_by: float = math.inf
    _is_timing: bool = False

    @property
    def cuts_off(self) -> bool:
        """Whether a worker that the driver is waiting for has to fail now."""
        return not self._is_timing and time.monotonic() > self.ready_by

    def is_late(self) -> bool:
        """Return whether turns should end as soon as they can."""
        return time.monotonic() > self.done_by

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Cut no worker off meanwhile.

        Cells that take turns were ready in time, and may still have their workers renewed.
        """
        self._is_timing = True
        try:
            yield
        finally:
            self._is_timing = False
