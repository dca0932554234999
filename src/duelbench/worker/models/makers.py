"""The answers of the code that a model's users run today, one row at a time.

It runs in a process of its own, on the CPU and in float32. It takes nothing from duelbench's
tokenising, pooling or decoding, so that a fault in those shows as a difference.
"""

import contextlib
import functools
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import transformers

from duelbench.catalog.media import MAIN_INPUTS
from duelbench.core.inputs import fingerprint_of
from duelbench.protocol.job import Job
from duelbench.protocol.replies import MakersAnswer, MakersAnswered
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.backends.pytorch import quirks
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models import makers_loaders
from duelbench.worker.models.makers_loaders import Row


def answers_of(job: Job, questions: Sequence[tuple[Row, int | None]]) -> MakersAnswered:
    """Each question is a row, with the ``seq_len`` to cut it at or None for the makers' own."""
    checkpoint = Checkpoint(job)
    if not checkpoint.quantization:
        quirks.import_without_torchao()
    transformers.logging.set_verbosity_error()
    with _explaining_failures(checkpoint, quotes_error=True):
        outside = getattr(makers_loaders, checkpoint.head.kind.makers)(checkpoint)
    with _explaining_failures(checkpoint, quotes_error=False):  # since that may quote a row
        calls, answers = _watch(outside.model), list[MakersAnswer]()
        # A tokeniser may name no limit, and users then have to give the model's.
        usual = outside.tokenizer and outside.tokenizer.model_max_length
        usual = usual and min(usual, checkpoint.architecture().longest or usual)
        for row, seq_len in questions:
            if usual:
                outside.tokenizer.model_max_length = seq_len or usual
            calls.clear()
            answer = outside.answer(row, seq_len)
            if "logit" in checkpoint.head.kind.prints:
                answer["logit"] = calls[-1][1].logits.item()
            inputs = [fingerprint_of(given.numpy()) for given, _ in calls]
            answers.append({"answer": answer, "inputs": inputs})
    return {"name": outside.name, "answers": answers}


@contextlib.contextmanager
def _explaining_failures(checkpoint: Checkpoint, quotes_error: bool) -> Iterator[None]:
    """A pipeline that cannot run a checkpoint is not what its users run, so it is ``Unsupported``.

    sentence-transformers is what they run. If it fails, the checkpoint may well have a setting of
    a later release, which duelbench would miss too. That is ``Unavailable``.
    """
    try:
        yield
    except (ModuleNotFoundError, MemoryError, Unsupported):
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} in {place.name}"
        if quotes_error:
            cause += ": " + str(error).strip().partition("\n")[0][:200]
        if checkpoint.head.poolings or checkpoint.head.is_cross_encoder:
            cure = "install the release that saved it"
            raise Unavailable(f"sentence-transformers fails on it ({cause}); {cure}") from None
        raise Unsupported(f"transformers' pipeline fails on it ({cause})") from None


def _watch(model: Any) -> list[tuple[Any, Any]]:
    """Return a list that gets the main input and the outputs of each call of the model."""
    calls, forward = [], model.forward

    @functools.wraps(forward)
    def watched(*given: Any, **named: Any) -> Any:
        outputs = forward(*given, **named)
        main_inputs = [*given, *(named[name] for name in MAIN_INPUTS if name in named)]
        calls.append((main_inputs[0], outputs))
        return outputs

    model.forward = watched
    return calls
