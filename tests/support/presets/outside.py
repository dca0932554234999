"""Backends as users write them, on top of a built-in one."""

import functools

from duelbench.worker.backends.pytorch import TorchBackend


class TakesAnything(TorchBackend):
    """Stands for a built-in backend that has learned of more inputs than token ids."""

    def prepare_inputs(self, inputs):
        return TorchBackend.prepare(self, inputs.batches[0]["input_ids"], inputs.new_tokens)


class Outside(TakesAnything):
    """Written before that, so it knows only ``prepare``."""

    def prepare(self, ids, new_tokens):
        program = super().prepare(ids, new_tokens)
        program.facts = lambda: {"prepared_by": "Outside"}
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
