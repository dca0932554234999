"""The TensorFlow backend, timed once more over a queue of calls with one wait at its end.

TensorFlow does not hand out its stream, so no CUDA event can be put on it.
"""

import os
import time
from pathlib import Path

from duelbench.worker.backends.tensorflow import TensorFlowBackend

import tensorflow as tf  # isort: skip (the backend chooses the Keras version first)

_CALLS = 50


class Clocked(TensorFlowBackend):
    def prepare(self, ids, new_tokens):
        self._program = super().prepare(ids, new_tokens)
        return self._program

    def release(self) -> None:
        tf.test.experimental.sync_devices()
        started = time.perf_counter()
        for _ in range(_CALLS):
            self._program.call()
        tf.test.experimental.sync_devices()
        mean_ms = (time.perf_counter() - started) * 1000 / _CALLS
        name = f"{self.job.framework}-{self.job.mode}-{self.job.dtype}"
        Path(os.environ["GPU_CHECK_FOLDER"], name).write_text(str(mean_ms))
        del self._program
