"""A setup's workers, which are timed at once. Without the key ``instances`` there is only one."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import FinishedShape, Worker
from duelbench.protocol.replies import Requested, Served, Timed

#: How far ahead a common start is set, so that every instance has heard of it by then.
_NOTICE_S = 0.005
_NOTICE_FOR_EACH_INSTANCE_S = 0.001


class Instances:
    """If one of them fails, all are ended, since the others may still owe a reply."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.workers = workers

    def turn(
        self, calls: int, lead_in: int, expected_s: float, pause: bool, core: int | None
    ) -> list[Timed]:
        """Have each instance time ``calls`` calls, after ``lead_in`` untimed ones."""
        if len(self.workers) == 1:
            return [self.workers[0].turn(calls, lead_in, expected_s, pause, core)]
        while True:
            arguments = {"calls": calls, "lead_in": lead_in, "start_at_s": self._soon_s()}
            replies = self._ask_all("turn", [arguments] * len(self.workers), expected_s, pause)
            if not self._were_suspended:
                return replies

    def take_requests(
        self, arrivals_s: Sequence[float], given: Mapping[str, Any] | None
    ) -> Requested:
        """Tell each instance of all the requests to come. See ``Session.take_requests``."""
        arguments = {"arrivals_s": arrivals_s, "given": given}
        replies: list[Requested] = self._ask_all(
            "take_requests", [arguments] * len(self.workers), 0, pause=True
        )
        return replies[0]

    def serve(
        self, requests: range, from_s: float, free_at_s: Sequence[float], most_s: float, pause: bool
    ) -> list[Served]:
        """Have the instances answer these requests as they arrive, for at most ``most_s``.

        The schedule's clock goes on at ``from_s``, and each instance is free from its own time on.
        """
        while True:
            lead_in = {"number": requests.start}
            self._ask_all("rehearse", [lead_in] * len(self.workers), 0, pause=False)
            with self._tickets() as tickets:
                shared = {
                    "first": requests.start,
                    "stop": requests.stop,
                    "origin_s": self._soon_s() - from_s,
                    "give_up_at_s": from_s + most_s,
                    "tickets": tickets,
                }
                arguments = [shared | {"free_at_s": max(own_s, from_s)} for own_s in free_at_s]
                replies = self._ask_all("serve", arguments, most_s, pause)
            if not self._were_suspended:
                return replies

    @contextlib.contextmanager
    def _tickets(self) -> Iterator[str | None]:
        """Give the path of an empty file in memory, by which instances share the requests out."""
        if len(self.workers) == 1:
            yield None
            return
        with open(os.memfd_create("tickets"), "rb") as file:
            yield f"/proc/{os.getpid()}/fd/{file.fileno()}"

    def finish(self) -> FinishedShape:
        """Have them let go of the shape. Peaks are of all together, and the rest the first's."""
        with self.together():
            shapes = [worker.finish() for worker in self.workers]
        peak_mb = _sum_of([shape.peak_memory_mb for shape in shapes])
        if peak_mb:  # all map the same libraries and weights, which the machine holds once
            mapped_mb = [shape.mapped_mb for shape in shapes]
            peak_mb -= sum(mapped_mb) - max(mapped_mb)
        return shapes[0]._replace(
            peak_memory_mb=peak_mb,
            peak_device_memory_mb=_sum_of([shape.peak_device_memory_mb for shape in shapes]),
            has_own_peaks=all(shape.has_own_peaks for shape in shapes),
        )

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """End all instances if one of several fails in the block."""
        try:
            yield
        except Failure:
            if len(self.workers) > 1:
                for worker in self.workers:
                    worker.end()
            raise

    def _soon_s(self) -> float:
        return time.perf_counter() + _NOTICE_S + _NOTICE_FOR_EACH_INSTANCE_S * len(self.workers)

    @property
    def _were_suspended(self) -> bool:
        return any(worker.process and worker.process.was_suspended for worker in self.workers)

    def _ask_all(
        self, request: str, arguments: Sequence[Mapping[str, Any]], expected_s: float, pause: bool
    ) -> list[Any]:
        """Send each instance its arguments before any reply is waited for."""
        with self.together():
            for worker, own_arguments in zip(self.workers, arguments, strict=True):
                worker.send(request, **own_arguments)
            return [worker.receive(request, expected_s, pause) for worker in self.workers]


def _sum_of(values: Sequence[float | None]) -> float | None:
    """Return the sum, or None if any part of it is unknown."""
    known = [value for value in values if value is not None]
    return sum(known) if len(known) == len(values) else None
