"""Answer requests as they arrive by a schedule, and time each from its scheduled arrival.

No process sends them. An instance that is free takes the next request of the schedule, and sleeps
until that has arrived. So the instances share one queue, and a stall delays no arrival.
"""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence

from duelbench.protocol.replies import AnsweredRequest, Served
from duelbench.worker.serving.timing import sleep_until

#: Times are kept to the nanosecond.
_DECIMALS_OF_MS = 6


class Requests:
    def __init__(self, arrivals_s: Sequence[float], answer: Callable[[int], object]) -> None:
        """``answer`` does all the work of a request, given its number."""
        self._arrivals_s = arrivals_s
        self.answer = answer

    def serve(
        self,
        *,
        first: int,
        stop: int,
        origin_s: float,
        free_at_s: float,
        give_up_at_s: float,
        tickets: str | None,
    ) -> Served:
        """Answer those requests from ``first`` to before ``stop`` that no other instance takes.

        ``origin_s`` is the reading of ``time.perf_counter`` at which the schedule has 0. The other
        two times are the schedule's: it takes no request before the first, or after the second.
        """
        answered: list[AnsweredRequest] = []
        with _numbers_from(first, tickets) as numbers:
            sleep_until(origin_s + min(free_at_s, give_up_at_s))
            while free_at_s < give_up_at_s and (request := next(numbers)) < stop:
                arrival_s = self._arrivals_s[request]
                sleep_until(origin_s + arrival_s)
                started_s = time.perf_counter() - origin_s
                self.answer(request)
                ended_s = time.perf_counter() - origin_s
                answered.append(
                    {
                        "request": request,
                        "started_s": origin_s + started_s,
                        "latency_ms": _in_ms(ended_s - started_s),
                        "wait_ms": _in_ms(started_s - arrival_s),
                        "late_ms": _in_ms(started_s - max(arrival_s, free_at_s)),
                    }
                )
                free_at_s = ended_s
        return {"answered": answered}


def _in_ms(seconds: float) -> float:
    return round(seconds * 1000, _DECIMALS_OF_MS)


@contextlib.contextmanager
def _numbers_from(first: int, tickets: str | None) -> Iterator[Iterator[int]]:
    """Give rising numbers, of which each goes to only one of the instances that share ``tickets``.

    Appending to a file is atomic, so the place at which a byte lands is such a number.
    """
    if tickets is None:
        yield itertools.count(first)
        return
    with open(tickets, "ab", buffering=0) as file:

        def draw() -> int:
            file.write(b".")
            return first + os.lseek(file.fileno(), 0, os.SEEK_CUR) - 1

        yield iter(draw, None)
