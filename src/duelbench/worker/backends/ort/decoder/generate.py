"""The program that generates in ONNX Runtime."""

from typing import Any

import numpy as np

from duelbench.core.inputs import Inputs
from duelbench.portable.ort_decoder import greedy_steps
from duelbench.worker.backend import Array
from duelbench.worker.backends.ort.decoder.following import greedy_scores, scores_along
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.generating import Generating


class Generate(Generating):
    follows_any_length = True

    def __init__(self, session: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.session = session
        super().__init__(checkpoint, inputs)

    def build(self) -> None:
        """The session is all that it needs."""

    def place(self, batch: Batch) -> Batch:
        return batch

    def run(self, placed: Batch) -> list[Array]:
        return list(greedy_steps(self.session, placed, self.steps))

    def first(self, placed: Batch) -> Array:
        return next(greedy_steps(self.session, placed, self.steps))

    def read(self, returned: list[Array]) -> Array:
        """Return the new tokens alone."""
        return np.stack(returned, axis=1)

    def prompt_length(self, placed: Batch) -> int:
        return 0  # ``read`` has left the prompts out

    def follow(self, placed: Batch, tokens: Array) -> Array:
        return scores_along(self.session, placed, tokens)

    def write(self, placed: Batch) -> tuple[Array, Array]:
        scores = greedy_scores(self.session, placed, self.steps)
        return scores.argmax(axis=-1), scores

    def facts(self) -> dict[str, str]:
        return {"compile_cache": "none", "shapes": "dynamic"}
