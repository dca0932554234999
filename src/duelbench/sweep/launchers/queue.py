"""What a launcher has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from duelbench.sweep.launchers.order import Order


@dataclass(frozen=True)
class State:
    """What a queue says of one job."""

    job_id: str
    text: str  # "pending (Resources)", "running", "cancelled"
    is_over: bool = False


class Queue(ABC):
    """The jobs of one sweep."""

    #: Whether an order is submitted only when the one before it is over.
    one_at_a_time = False

    @abstractmethod
    def submit(self, orders: Sequence[Order], gpus: int) -> None:
        """Start a job with ``gpus`` cards for each order, and return without waiting."""

    @abstractmethod
    def states(self) -> dict[Order, State]:
        """Return the state of every job that was submitted.

        That includes an earlier driver's job, if it is still alive.
        """

    @abstractmethod
    def cancel(self) -> None:
        """End all jobs that are not over."""
