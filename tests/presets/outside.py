"""Backends as users write them, on top of a built-in one."""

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
