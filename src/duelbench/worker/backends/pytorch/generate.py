"""``task=generate`` in PyTorch, by transformers' own ``generate``."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array
from duelbench.worker.backends.pytorch import compiling
from duelbench.worker.backends.pytorch.predict import tensors_for
from duelbench.worker.backends.pytorch.programs import TorchProgram
from duelbench.worker.backends.pytorch.runtime import array_of
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.generating import Generating

_Placed = dict[str, torch.Tensor]
#: One of transformers' logits processors: given the ids so far, it changes a step's scores.
_Processor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Generate(TorchProgram, Generating):
    """``forward`` is the model's method, compiled if the mode asks for that.

    Bare token ids are compiled for their one shape, with a static cache. For other prompts the
    compiler takes any shape, and the cache may grow.
    """

    def __init__(self, model: Any, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model = model
        super().__init__(checkpoint, inputs)

    def build(self) -> None:
        model = self.model
        model.generation_config = self.checkpoint.greedy(self.steps)
        forward = type(model).forward.__get__(model)
        self.forward = compiling.compiled(forward, self.job, has_lengths=not self.is_on_bare_ids)

        self.follows_any_length = self.job.mode == "eager"
        is_compiled_for_one_shape = self.is_on_bare_ids and self.job.mode == "compile"
        if is_compiled_for_one_shape:
            self.compile_calls = 2  # the first call also allocates the cache
        # A growing cache would be a new shape, and a new compilation, at every step.
        self._has_static_cache = (
            is_compiled_for_one_shape and model._supports_default_dynamic_cache()
        )
        if self._has_static_cache:
            vars(model).pop("_cache", None)  # the last shape's, which may be longer
        self.settings = self._with_cache(self.settings)
        self._settings_for_one_step = self._with_cache(self.checkpoint.greedy(1))

        self._processors: list[_Processor] = []
        if self.rules is not None:
            rules = torch.from_numpy(self.rules).to(model.device)
            self._processors.append(functools.partial(_apply_rules, rules))
        self._is_whisper = self.checkpoint.model_type == "whisper"

    def _with_cache(self, settings: Any) -> Any:
        """Set the kind of cache that this program has, and return the settings."""
        if self._has_static_cache:
            settings.cache_implementation = "static"
            settings.disable_compile = True  # or transformers would compile ``forward`` again
        return settings

    def _generate(self, placed: _Placed, settings: Any, *processors: _Processor) -> Any:
        generate = self.model.generate
        if self._is_whisper:  # its own method runs the encoder twice, once to tell the language
            generate = functools.partial(transformers.GenerationMixin.generate, self.model)
        self.model.forward = self.forward
        try:
            return generate(
                **placed,
                generation_config=settings,
                logits_processor=transformers.LogitsProcessorList([*self._processors, *processors]),
            )
        finally:
            del self.model.forward

    def place(self, batch: Batch) -> _Placed:
        return tensors_for(self.model, batch)

    def run(self, placed: _Placed) -> Any:
        return self._generate(placed, self.settings)

    def first(self, placed: _Placed) -> Any:
        return self._generate(placed, self._settings_for_one_step)

    def read(self, returned: Any) -> Array:
        sequences: Array = returned.cpu().numpy()
        return sequences

    def follow(self, placed: _Placed, tokens: Array) -> Array:
        """Return the scores of the timed code: compiled if it is, and with its kind of cache."""
        follower = _Follower(tokens.shape[1], torch.from_numpy(tokens).to(self.model.device))
        self._generate(placed, self._with_cache(self.checkpoint.greedy(tokens.shape[1])), follower)
        return follower.scores

    def write(self, placed: _Placed) -> tuple[Array, Array]:
        follower = _Follower(self.steps, None)
        sequences = self.read(self._generate(placed, self.settings, follower))
        return sequences[:, self.prompt_length(placed) :], follower.scores

    def facts(self) -> dict[str, str]:
        facts = super().facts()
        if self.job.mode != "eager" and not self.is_on_bare_ids:
            facts["shapes"] = "dynamic"
        return facts


def _apply_rules(rules: torch.Tensor, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Add this step's rule to its scores. The last rule holds for all later steps."""
    return scores + rules[min(ids.shape[1], len(rules)) - 1]


class _Follower:
    """A logits processor that notes each step's scores, and has any given tokens chosen."""

    #: By row and step.
    scores: Array

    def __init__(self, steps: int, tokens: torch.Tensor | None) -> None:
        self._steps = steps
        self._tokens = tokens
        self._step = 0

    def __call__(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        step = self._step
        self._step += 1
        if step == 0:
            rows, vocab_size = scores.shape
            self.scores = np.full((rows, self._steps, vocab_size), np.nan, np.float32)
        self.scores[:, step] = array_of(scores)
        if self._tokens is None:
            return scores
        return torch.zeros_like(scores).scatter(1, self._tokens[:, [step]], 1)
