"""How much of ``--minutes`` is left, and what the rest went on."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator


class Clock:
    def __init__(
        self, minutes: float, spent_s: float = 0, now: Callable[[], float] = time.monotonic
    ) -> None:
        """Start the clock. ``spent_s`` has passed already, on starting the program."""
        self._now = now
        self.allowed_s = minutes * 60
        self.started = now() - spent_s
        #: When the time is up, by ``now``.
        self.end = self.started + self.allowed_s
        self._spent_s: defaultdict[str, float] = defaultdict(float, loading=spent_s)
        self._work = ["loading"]
        self._counted_until = now()

    @property
    def left_s(self) -> float:
        return self.end - self._now()

    def exempt(self, seconds: float) -> None:
        """Let these seconds not count against ``--minutes``."""
        self.end += seconds

    @contextlib.contextmanager
    def doing(self, work: str) -> Iterator[None]:
        """Count the block's time toward this kind of work, but for that of blocks within it."""
        self._count()
        self._work.append(work)
        try:
            yield
        finally:
            self._count()
            self._work.pop()

    @property
    def spent_s(self) -> dict[str, float]:
        """The seconds so far, by the kind of work."""
        self._count()
        return {work: round(seconds, 1) for work, seconds in self._spent_s.items()}

    def _count(self) -> None:
        now = self._now()
        self._spent_s[self._work[-1]] += now - self._counted_until
        self._counted_until = now
