"""``hydra/launcher=joblib``: ``n_jobs`` jobs at once on this machine."""

import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from joblib import Parallel, delayed

from duelbench.sweep.launchers.order import Order
from duelbench.sweep.launchers.queue import Queue, State


class JoblibQueue(Queue):
    """joblib's threads each wait for a process. In its own process pool, one job's death would
    end all the others, and its thread limits would reach the workers."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._states: dict[Order, State] = {}
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting = threading.Lock()
        self._is_cancelled = False

    def submit(self, orders: Sequence[Order], gpus: int) -> None:
        self._states |= {order: State(order.path.stem, "pending") for order in orders}
        pool = Parallel(self._options.get("n_jobs", -1), backend="threading", batch_size=1)
        tasks = [delayed(self._run)(order) for order in orders]
        threading.Thread(target=pool, args=[tasks], daemon=True).start()

    def _run(self, order: Order) -> None:
        job_id, ending = order.path.stem, "cancelled"
        try:
            with self._starting:
                if self._is_cancelled:
                    return
                command = order.command(is_local=True)
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
                self._processes.append(process)
            self._states[order] = State(job_id, "running")
            code = process.wait(self._options.get("timeout"))
            ending = f"signal {-code}" if code < 0 else f"exit code {code}"
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            ending = "past hydra.launcher.timeout"
        except OSError as error:
            ending = f"not started: {error}"
        finally:
            self._states[order] = State(job_id, ending, is_over=True)

    def states(self) -> dict[Order, State]:
        return dict(self._states)

    def cancel(self) -> None:
        with self._starting:
            self._is_cancelled = True
        for process in self._processes:
            process.kill()
