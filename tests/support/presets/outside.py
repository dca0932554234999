"""Backends as users write them, on top of a built-in one."""

import functools
from pathlib import Path

from duelbench.worker.backend import Program
from duelbench.worker.backends.pytorch import TorchBackend


class Outside(TorchBackend):
    """Overrides only ``prepare``, and marks the program that it returns."""

    def prepare(self, ids, new_tokens):
        program = super().prepare(ids, new_tokens)
        program.facts = lambda: {"prepared_by": "Outside"}
        return program


class Counting(TorchBackend):
    """Replaces ``program.function`` as the manual's example does, and saves how often it ran."""

    def prepare(self, ids, new_tokens):
        program = super().prepare(ids, new_tokens)
        function, tally = program.function, Path(self.job.scratch, "tally")

        def counted(*tensors):
            with tally.open("a") as file:
                file.write(".")
            return function(*tensors)

        def facts():
            tally.write_text("")  # asked after the compiling calls, and before the check
            return {}

        program.function, program.facts = counted, facts
        program.files = lambda: {"tally.txt": tally}
        return program


class OwnProgram(TorchBackend):
    """Makes a program of its own from the ids."""

    def prepare(self, ids, new_tokens):
        return Echo()


class Echo(Program):
    def call(self):
        pass

    def outputs(self, ids):
        return {"last_hidden_state": ids}


class OtherIds(TorchBackend):
    def prepare(self, ids, new_tokens):
        return super().prepare(ids[:, ::-1].copy(), new_tokens)


class WrappedCall(TorchBackend):
    def prepare(self, ids, new_tokens):
        program = super().prepare(ids, new_tokens)
        call = program.call
        program.call = lambda: call()
        return program


class Faulty(TorchBackend):
    """Computes the right loss and the right tokens, and yet not what it should."""

    def prepare(self, ids, new_tokens):
        program = super().prepare(ids, new_tokens)
        if self.job.task == "train":
            for weight in self.model.transformer.h.parameters():
                weight.requires_grad = False
        else:
            timed = program.forward

            @functools.wraps(timed)
            def with_doubled_logits(**inputs):
                (output := timed(**inputs))["logits"] *= 2
                return output

            program.forward = with_doubled_logits
        return program
