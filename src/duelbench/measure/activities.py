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
    """What one process is doing."""

    who: str  # such as a setup's label
    work: str  # such as "being timed"
    is_timed: bool
    #: The time of all its requests in a row for this work, without what others had between them.
    seconds: float

    def __str__(self) -> str:
        return f"{self.who}: {self.work}, {self.seconds:.0f} s"


class Activities:
    """Keeps the latest activity of each process, and tells a listener of the present ones."""

    def __init__(self, listener: Callable[[Sequence[Activity]], None] = lambda _: None) -> None:
        self._listener = listener
        self._lock = threading.Lock()  # setups are built side by side, each from a thread
        self._latest: dict[str, Activity] = {}
        #: When each wait that still goes on began, on ``time.monotonic``.
        self._waiting_since: dict[str, float] = {}

    @contextlib.contextmanager
    def doing(self, who: str, work: str, is_timed: bool = False) -> Iterator[None]:
        """Announce one wait. Call ``tell`` now and then while it lasts."""
        with self._lock:
            if who not in self._latest or self._latest[who].work != work:
                self._latest[who] = Activity(who, work, is_timed, seconds=0)
            self._waiting_since[who] = time.monotonic()
        try:
            yield
            self.tell(is_between_turns=True)
        except BaseException:
            with self._lock:
                del self._latest[who]
                del self._waiting_since[who]
            raise
        with self._lock:
            self._latest[who] = self._until_now(who)
            del self._waiting_since[who]

    def tell(self, is_between_turns: bool = False) -> None:
        """Tell the listener what is waited for. In a race, that is every cell that takes turns."""
        with self._lock:
            shown = list(self._waiting_since)
            in_their_turn = [who for who in shown if self._latest[who].is_timed]
            if in_their_turn:
                turn_s = time.monotonic() - self._waiting_since[in_their_turn[0]]
                if turn_s < _LONG_TURN_S and not is_between_turns:
                    return
                shown = [who for who, activity in self._latest.items() if activity.is_timed]
            if shown:
                self._listener([self._until_now(who) for who in shown])

    def _until_now(self, who: str) -> Activity:
        """Return the process's latest activity, with the time of a wait that still goes on."""
        latest = self._latest[who]
        if who not in self._waiting_since:
            return latest
        return replace(latest, seconds=latest.seconds + time.monotonic() - self._waiting_since[who])


class Narration:
    """Turns a stream of activities into a line now and then, so that no log falls silent."""

    #: The longest silence.
    EVERY_S = 15.0

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._spoken_at = time.monotonic()

    def heard_a_line(self) -> None:
        """Begin the silence anew, since something else has been printed."""
        self._spoken_at = time.monotonic()

    def working(self, activities: Sequence[Activity]) -> None:
        """Say these activities, if the silence has lasted long enough."""
        if time.monotonic() - self._spoken_at >= self.EVERY_S:
            self.heard_a_line()
            by_work = grouped(activities, lambda activity: activity.work)
            self._say("; ".join(map(_in_words, by_work.values())))


def _in_words(alike: Sequence[Activity]) -> str:
    """Describe activities with the same work. It is named once, as a race may have many setups."""
    if len(alike) == 1:
        return str(alike[0])
    times = ", ".join(f"{activity.who} {activity.seconds:.0f} s" for activity in alike)
    return f"{alike[0].work}: {times}"
