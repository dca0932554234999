"""``hydra/launcher=joblib``: ``n_jobs`` jobs at once on this machine."""

import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from joblib import Parallel, delayed

from duelbench.sweep.launchers.order import Order
from duelbench.sweep.launchers.queue import Queue, State


class JoblibQueue(Queue):
    """Runs each job as a process of its own, which one of joblib's threads waits for.

    In joblib's own process pool, one job's death would end all the others, and its thread limits
    would reach the workers.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._states: dict[Order, State] = {}
        self._processes: list[subprocess.Popen[bytes]] = []
        #: Held while a job starts, so that none starts after ``cancel`` has begun.
        self._start_lock = threading.Lock()
        self._is_cancelled = False

    def submit(self, orders: Sequence[Order], gpus: int) -> None:
        for order in orders:
            self._set_state(order, "pending")
        pool = Parallel(self._options.get("n_jobs", -1), backend="threading", batch_size=1)
        calls = [delayed(self._run)(order) for order in orders]
        threading.Thread(target=pool, args=[calls], daemon=True).start()

    def _run(self, order: Order) -> None:
        """Run the order's job in this thread, and keep its state up to date."""
        ending = "cancelled"
        try:
            with self._start_lock:
                if self._is_cancelled:
                    return
                command = order.command(is_local=True)
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
                self._processes.append(process)
            self._set_state(order, "running")
            code = process.wait(self._options.get("timeout"))
            ending = f"signal {-code}" if code < 0 else f"exit code {code}"
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            ending = "past hydra.launcher.timeout"
        except OSError as error:
            ending = f"not started: {error}"
        finally:
            self._set_state(order, ending, is_over=True)

    def _set_state(self, order: Order, text: str, *, is_over: bool = False) -> None:
        self._states[order] = State(job_id=order.path.stem, text=text, is_over=is_over)

    def states(self) -> dict[Order, State]:
        return dict(self._states)

    def cancel(self) -> None:
        with self._start_lock:
            self._is_cancelled = True
        for process in self._processes:
            process.kill()
