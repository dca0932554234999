"""The answers of the code that a model's users run today, one row at a time.

It runs in a process of its own, on the CPU and in float32. It takes nothing from duelbench's
tokenising, pooling or decoding, so that a fault in those shows as a difference.
"""

import contextlib
import functools
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import transformers

from duelbench.catalog.media import MAIN_INPUTS
from duelbench.core.inputs import fingerprint_of
from duelbench.protocol.failures import first_line_of
from duelbench.protocol.job import Job
from duelbench.protocol.replies import MakersAnswer, MakersAnswered
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.backends.pytorch import quirks
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.serving.makers_generator import load_generator
from duelbench.worker.serving.makers_loaders import LOADERS, MakersCode, Row

#: A row, with the ``seq_len`` to cut it at, or None for the makers' own limit.
Question = tuple[Row, int | None]

_MOST_QUOTED_CHARACTERS = 200


class _ModelCall(NamedTuple):
    main_input: Any
    outputs: Any


def answers_of(job: Job, questions: Sequence[Question], new_tokens: int | None) -> MakersAnswered:
    """Load the makers' code for the job's model, and return its answer to each question."""
    checkpoint = Checkpoint(job)
    if not checkpoint.quantization:
        quirks.import_without_torchao()
    transformers.logging.set_verbosity_error()
    with _explaining_failures(checkpoint, quotes_error=True):
        if new_tokens:
            code = load_generator(checkpoint, new_tokens)
        else:
            code = LOADERS[checkpoint.head.kind](checkpoint)
    # An error in answering may quote a row, which no reason may hold.
    with _explaining_failures(checkpoint, quotes_error=False):
        return {"name": code.name, "answers": _ask(code, checkpoint, questions)}


def _ask(
    code: MakersCode, checkpoint: Checkpoint, questions: Sequence[Question]
) -> list[MakersAnswer]:
    calls = _record_calls(code.model)
    usual_limit = _usual_token_limit(code, checkpoint)
    answers: list[MakersAnswer] = []
    for row, seq_len in questions:
        if usual_limit:
            code.tokenizer.model_max_length = seq_len or usual_limit
        calls.clear()
        answer = code.answer(row, seq_len)
        if code.read_outputs:
            answer |= code.read_outputs(calls[-1].outputs)
        reading_calls = calls[:1] if code.reads_row_once else calls
        inputs = [fingerprint_of(call.main_input.numpy()) for call in reading_calls]
        answers.append({"answer": answer, "inputs": inputs})
    return answers


def _usual_token_limit(code: MakersCode, checkpoint: Checkpoint) -> int | None:
    """Return where users cut a text, or None for images and audio.

    A tokeniser may name no true limit, and users then have to give the model's.
    """
    if not (code.tokenizer and code.tokenizer.model_max_length):
        return None
    tokenizer_limit: int = code.tokenizer.model_max_length
    limit = min(tokenizer_limit, checkpoint.architecture().longest or tokenizer_limit)
    return limit - code.reserved_tokens


@contextlib.contextmanager
def _explaining_failures(checkpoint: Checkpoint, quotes_error: bool) -> Iterator[None]:
    """Turn a failure of the makers' code into ``Unsupported`` or ``Unavailable``.

    A pipeline that cannot run a checkpoint is not what its users run, so that is ``Unsupported``.
    sentence-transformers is what they run. If it fails, the checkpoint may well have a setting of
    a later release, which duelbench would miss too. That is ``Unavailable``.
    """
    try:
        yield
    except (ModuleNotFoundError, MemoryError, Unsupported):
        raise
    except Exception as error:
        innermost_frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} in {innermost_frame.name}"
        if quotes_error:
            cause += ": " + first_line_of(error)[:_MOST_QUOTED_CHARACTERS]
        if checkpoint.head.is_from_sentence_transformers:
            cure = "install the release that saved it"
            raise Unavailable(f"sentence-transformers fails on it ({cause}); {cure}") from None
        raise Unsupported(f"transformers' pipeline fails on it ({cause})") from None


def _record_calls(model: Any) -> list[_ModelCall]:
    """Return a list to which each later call of the model is added."""
    calls = []
    forward = model.forward

    @functools.wraps(forward)
    def recording_forward(*positional: Any, **named: Any) -> Any:
        outputs = forward(*positional, **named)
        main_inputs = [*positional, *(named[name] for name in MAIN_INPUTS if name in named)]
        calls.append(_ModelCall(main_inputs[0], outputs))
        return outputs

    model.forward = recording_forward
    return calls
