"""Generation on the user's texts, and on audio, in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array
from duelbench.worker.backends.pytorch import compiling
from duelbench.worker.backends.pytorch.predict import tensors_for
from duelbench.worker.backends.pytorch.runtime import array_of
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.generating import Generating


class Generate(Generating):
    """Prompts vary in length, so the compiler takes any shape, and the cache may grow."""

    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model = model
        super().__init__(checkpoint, inputs)

    def build(self) -> None:
        self.model.generation_config = self.checkpoint.greedy(self.steps)
        self._one_step = self.checkpoint.greedy(1)
        device = self.model.device
        self._rules = None if self.rules is None else torch.from_numpy(self.rules).to(device)
        forward = type(self.model).forward.__get__(self.model)
        self.forward = compiling.compiled(forward, self.job, has_lengths=True)

    def _ruled(self, ids: Any, scores: Any) -> Any:
        assert self._rules is not None
        return scores + self._rules[min(ids.shape[1], len(self._rules)) - 1]

    def _generate(self, placed: Any, settings: Any, *watchers: Callable[..., Any]) -> Any:
        rules = [] if self._rules is None else [self._ruled]
        self.model.forward = self.forward
        try:
            # Whisper's own method adds a second pass through the encoder, to tell the language.
            is_whisper = self.checkpoint.model_type == "whisper"
            owner = transformers.GenerationMixin if is_whisper else type(self.model)
            return owner.generate(
                self.model,
                **placed,
                generation_config=settings,
                logits_processor=transformers.LogitsProcessorList([*rules, *watchers]),
            )
        finally:
            del self.model.forward

    def place(self, batch: Batch) -> dict[str, torch.Tensor]:
        return tensors_for(self.model, batch)

    def run(self, placed: Any) -> Any:
        return self._generate(placed, self.settings)

    def first(self, placed: Any) -> Any:
        return self._generate(placed, self._one_step)

    def read(self, returned: Any) -> Array:
        sequences: Array = returned.cpu().numpy()
        return sequences

    def follow(self, placed: Any, tokens: Array) -> Array:
        noted: list[torch.Tensor] = []
        wanted = torch.from_numpy(tokens).to(self.model.device)

        def note(ids: Any, scores: Any) -> Any:
            noted.append(scores.cpu())
            return torch.zeros_like(scores).scatter(1, wanted[:, [len(noted) - 1]], 1)

        self._generate(placed, self.checkpoint.greedy(tokens.shape[1]), note)
        return array_of(torch.stack(noted, dim=1))

    def compilations(self) -> int:
        return compiling.count(self.job)

    def facts(self) -> dict[str, str]:
        return compiling.facts(self.job) | (
            {} if self.job.mode == "eager" else {"shapes": "dynamic"}
        )
