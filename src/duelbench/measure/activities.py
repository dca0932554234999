"""What each process that the driver waits for is doing, and for how long it has done that."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from duelbench.core.cells import grouped

#: A turn is interrupted by no report unless it has lasted this long, and so would hardly feel one.
_LONG_TURN_S = 5


@dataclass(frozen=True)
class Activity:
    who: str  # such as a setup's label
    work: str  # such as "being timed"
    is_timed: bool
    #: Of all its requests in a row for this work, without the time that others had between them.
    seconds: float

    def __str__(self) -> str:
        return f"{self.who}: {self.work}, {self.seconds:.0f} s"


class Activities:
    """Keeps the latest activity of each process, and tells a listener of the present ones."""

    def __init__(self, listener: Callable[[Sequence[Activity]], None] = lambda _: None) -> None:
        self._listener = listener
        self._lock = threading.Lock()  # setups are built side by side, each from a thread
        self._latest: dict[str, Activity] = {}
        self._waiting_since: dict[str, float] = {}

    @contextlib.contextmanager
    def doing(self, who: str, work: str, is_timed: bool = False) -> Iterator[None]:
        """Announce one wait. Call ``tell`` now and then while it lasts."""
        with self._lock:
            if who not in self._latest or self._latest[who].work != work:
                self._latest[who] = Activity(who, work, is_timed, 0)
            self._waiting_since[who] = time.monotonic()
        try:
            yield
            self.tell(is_between_turns=True)
        except BaseException:
            with self._lock:
                del self._latest[who], self._waiting_since[who]
            raise
        with self._lock:
            self._latest[who] = self._until_now(who)
            del self._waiting_since[who]

    def tell(self, is_between_turns: bool = False) -> None:
        """Tell of those that are waited for. In a race, that is everyone who takes turns."""
        with self._lock:
            shown = list(self._waiting_since)
            if timed := [who for who in shown if self._latest[who].is_timed]:
                turn_s = time.monotonic() - self._waiting_since[timed[0]]
                if turn_s < _LONG_TURN_S and not is_between_turns:
                    return
                shown = [who for who, activity in self._latest.items() if activity.is_timed]
            if shown:
                self._listener([self._until_now(who) for who in shown])

    def _until_now(self, who: str) -> Activity:
        now, latest = time.monotonic(), self._latest[who]
        return replace(latest, seconds=latest.seconds + now - self._waiting_since.get(who, now))


class Narration:
    """Turns a stream of activities into a line now and then, so that no log falls silent."""

    #: The longest silence.
    EVERY_S = 15.0

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._spoken_at = say, time.monotonic()

    def heard_a_line(self) -> None:
        """Something else has been printed, so the silence begins anew."""
        self._spoken_at = time.monotonic()

    def working(self, activities: Sequence[Activity]) -> None:
        if time.monotonic() - self._spoken_at >= self.EVERY_S:
            self.heard_a_line()
            by_work = grouped(activities, lambda activity: activity.work)
            self._say("; ".join(map(_in_words, by_work.values())))


def _in_words(alike: Sequence[Activity]) -> str:
    """Name the work once, since a race may have a dozen setups."""
    if len(alike) == 1:
        return str(alike[0])
    return f"{alike[0].work}: " + ", ".join(f"{one.who} {one.seconds:.0f} s" for one in alike)
