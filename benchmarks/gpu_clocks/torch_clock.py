"""The PyTorch backend, with a pair of CUDA events around each of its calls."""

import os
import statistics
import time
from pathlib import Path

from duelbench.worker.backends.pytorch import TorchBackend

import torch  # isort: skip (the backend tells transformers which framework to use first)


class _HostEvent:
    """Stands in for a CUDA event, in a rehearsal on the CPU."""

    def record(self) -> None:
        self.at = time.monotonic()

    def elapsed_time(self, end: "_HostEvent") -> float:
        return (end.at - self.at) * 1000


class Clocked(TorchBackend):
    def prepare(self, ids, new_tokens):
        program = super().prepare(ids, new_tokens)
        self._pairs = []
        call = program.call

        def between_events():
            pair = [
                torch.cuda.Event(enable_timing=True) if self.on_cuda else _HostEvent()
                for _ in range(2)
            ]
            pair[0].record()
            returned = call()
            pair[1].record()
            self._pairs.append(pair)
            return returned

        program.call = between_events
        return program

    def release(self) -> None:
        self.synchronize()
        # The first half holds compiling and warming up.
        later = self._pairs[len(self._pairs) // 2 :]
        median_ms = statistics.median(start.elapsed_time(end) for start, end in later)
        name = f"{self.job.framework}-{self.job.mode}-{self.job.dtype}"
        Path(os.environ["GPU_CHECK_FOLDER"], name).write_text(str(median_ms))
        super().release()
