"""PyTorch with a slowdown of known size: each call works on for the share PLANTED of its time."""

import os
from time import perf_counter

from duelbench.worker.backends.pytorch import TorchBackend, programs, quirks

quirks.import_without_torchao()
SHARE = float(os.environ["PLANTED"])


class Planted(TorchBackend):
    can_fork = True

    def prepare(self, ids, new_tokens):
        return Slowed(self.model, self.checkpoint, ids, new_tokens)


class Slowed(programs.Forward):
    def call(self):
        started = perf_counter()
        super().call()
        end = started + (perf_counter() - started) * (1 + SHARE)
        while perf_counter() < end:
            pass
