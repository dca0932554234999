"""A backend without a model, whose every call keeps a core busy for FIXED_MS."""

import os
from time import perf_counter

from duelbench.worker.backend import Architecture, Backend, Program

CALL_S = float(os.environ["FIXED_MS"]) / 1000


class Fixed(Backend):
    def architecture(self):
        return Architecture(vocab_size=100, width=4)

    def load(self):
        pass

    def prepare(self, ids, new_tokens):
        return Spinning()

    def facts(self):
        return {}


class Spinning(Program):
    def call(self):
        end_s = perf_counter() + CALL_S
        while perf_counter() < end_s:
            pass

    def outputs(self, ids):
        return {"last_hidden_state": ids * 1.0}
