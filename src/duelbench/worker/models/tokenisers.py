"""A checkpoint's tokeniser, and what can be learned only from it."""

from typing import Any

import transformers

from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable
from duelbench.worker.models.model_files import ModelFiles


def load_tokenizer(job: Job, files: ModelFiles) -> Any:
    lacks = f"{job.source} has no tokeniser that loads; save it there with save_pretrained"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            job.source, revision=files.revision, trust_remote_code=job.trust_remote_code
        )
    except (OSError, TypeError, ValueError, ImportError) as error:
        raise Unavailable(f"{lacks} ({str(error).strip().partition(chr(10))[0]})") from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers 5 makes up an empty one
        raise Unavailable(lacks)
    return tokenizer


def id_that_ends_no_text(tokenizer: Any) -> int | None:
    """Return a special token that the tokeniser does not add, its padding token if possible."""
    added = {*tokenizer("a")["input_ids"], *tokenizer("a", "b")["input_ids"]}
    wanted = (tokenizer.pad_token_id, tokenizer.eos_token_id, *tokenizer.all_special_ids)
    return next((one for one in wanted if one is not None and one not in added), None)


def prompt_tokens(tokenizer: Any, prompt: str) -> int:
    """Count the tokens with which a prompted text begins: any start mark, and the prompt."""
    ids = tokenizer(prompt)["input_ids"]
    return len(ids) - (ids[-1] in tokenizer.all_special_ids)


def pieces_of(tokenizer: Any) -> list[str]:
    """Each id's part of a transcript, with a space wherever a word begins or ends."""
    space = getattr(tokenizer, "word_delimiter_token", None) or "Ġ"
    silent = set(tokenizer.all_special_tokens) - {space}
    if hasattr(tokenizer, "word_delimiter_token"):  # CTC's spells out every token but the blank
        silent = {tokenizer.pad_token}
    pieces = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    spelled = ["" if one in silent else (one or "").replace(space, " ") for one in pieces]
    lowers = getattr(tokenizer, "do_lower_case", False)
    return [piece.lower() for piece in spelled] if lowers else spelled
