"""Get a decoder's scores, along given tokens or its own, from the code that is timed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from duelbench.catalog.precisions import FLOAT32
from duelbench.core.inputs import Array
from duelbench.portable.ort_decoder import Continuation
from duelbench.worker.batched import Batch, arguments_in
from duelbench.worker.graphs import files
from duelbench.worker.graphs.probe import Probe, check_probe


def scores_along(session: Any, prompts: Batch, tokens: Array) -> Array:
    """Return the scores by row and step, when each row is made to write its ``tokens``."""
    return _scores(session, prompts, tokens.shape[1], lambda step, _: tokens[:, step])


def greedy_scores(session: Any, prompts: Batch, steps: int) -> Array:
    """Return the scores by row and step, when each row writes its likeliest tokens."""
    return _scores(session, prompts, steps, lambda _, scores: scores.argmax(axis=-1))


def _scores(
    session: Any, prompts: Batch, steps: int, choose: Callable[[int, Array], Array]
) -> Array:
    """``choose`` gets a step's number and its scores, and returns each row's token for it."""
    continuation = Continuation(session, prompts, steps)
    rows, vocab_size = continuation.scores.shape
    scores = np.empty((rows, steps, vocab_size), np.float32)
    for step in range(steps):
        scores[:, step] = continuation.scores
        if step + 1 < steps:
            continuation.append(choose(step, scores[:, step]))
    return scores


def check_float_graph(folder: Path) -> None:
    """Raise unless the graph in that folder gives PyTorch's scores for its probe."""
    probe = Probe.read(folder)
    ids = probe.feed["input_ids"]
    prompt_length = ids.shape[1] - probe.outputs["logits"].shape[1] + 1
    prompts = arguments_in({"input_ids": ids[:, :prompt_length]})
    # The last step's own token is never read, so any will do.
    tokens = np.pad(ids[:, prompt_length:], ((0, 0), (0, 1)))
    scores = scores_along(ort.InferenceSession(folder / files.ONNX), prompts, tokens)
    assert FLOAT32.tolerance
    check_probe({"logits": scores}, probe.outputs, FLOAT32.tolerance)
