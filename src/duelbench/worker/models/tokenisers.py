"""A checkpoint's tokeniser, and what can be learned only from it."""

from typing import Any

import transformers

from duelbench.protocol.failures import first_line_of
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable
from duelbench.worker.models.model_files import ModelFiles
from duelbench.worker.models.versions import IS_TRANSFORMERS_4

#: A byte-level tokeniser, such as Whisper's, writes a space as this character.
_BYTE_LEVEL_SPACE = "Ġ"


def load_tokenizer(job: Job, files: ModelFiles) -> Any:
    """Return the checkpoint's tokeniser, or raise ``Unavailable`` if it has none."""
    refusal = f"{job.source} has no tokeniser that loads; save it there with save_pretrained"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            job.source, revision=files.revision, trust_remote_code=job.trust_remote_code
        )
    except (OSError, TypeError, ValueError, ImportError, AttributeError) as error:
        if IS_TRANSFORMERS_4:
            refusal += " of transformers 4, which cannot read all that 5 saves"
        raise Unavailable(f"{refusal} ({first_line_of(error)})") from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers 5 makes up an empty one
        raise Unavailable(refusal)
    return tokenizer


def id_that_ends_no_text(tokenizer: Any) -> int | None:
    """Return a special token that the tokeniser does not add, its padding token if possible."""
    added_ids = {*tokenizer("a")["input_ids"], *tokenizer("a", "b")["input_ids"]}
    for token_id in (tokenizer.pad_token_id, tokenizer.eos_token_id, *tokenizer.all_special_ids):
        if token_id is not None and token_id not in added_ids:
            return int(token_id)
    return None


def prompt_tokens(tokenizer: Any, prompt: str) -> int:
    """Count the tokens with which a prompted text begins: any start mark, and the prompt."""
    ids = tokenizer(prompt)["input_ids"]
    has_end_mark = ids[-1] in tokenizer.all_special_ids
    return len(ids) - 1 if has_end_mark else len(ids)


def pieces_of(tokenizer: Any) -> list[str]:
    """Return each id's part of a transcript, with a space wherever a word begins or ends."""
    space = getattr(tokenizer, "word_delimiter_token", None) or _BYTE_LEVEL_SPACE
    is_for_ctc = hasattr(tokenizer, "word_delimiter_token")
    if is_for_ctc:  # which spells out every token but the blank
        silent_tokens = {tokenizer.pad_token}
    else:
        silent_tokens = set(tokenizer.all_special_tokens) - {space}
    lowers = getattr(tokenizer, "do_lower_case", False)

    def piece_of(token: str | None) -> str:
        if not token or token in silent_tokens:
            return ""
        piece = token.replace(space, " ")
        return piece.lower() if lowers else piece

    tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    return [piece_of(token) for token in tokens]
