"""PyTorch with a slowdown of known size: each call works on for the share PLANTED of its time."""

import os
from time import perf_counter

from duelbench.worker.backends.pytorch import TorchBackend, quirks

quirks.import_without_torchao()
SHARE = float(os.environ["PLANTED"])


class Planted(TorchBackend):
    can_fork = True

    def prepare(self, ids, new_tokens):
        program = super().prepare(ids, new_tokens)
        call = program.call

        def slowed():
            started_s = perf_counter()
            call()
            end_s = started_s + (perf_counter() - started_s) * (1 + SHARE)
            while perf_counter() < end_s:
                pass

        program.call = slowed
        return program
