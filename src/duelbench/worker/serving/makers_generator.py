"""Load the pipeline with which a generator's users write texts."""

from typing import Any

import transformers

from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.models.versions import IS_TRANSFORMERS_4
from duelbench.worker.serving.makers_loaders import Answer, MakersCode, Row, load_pipeline

#: All that is kept of the checkpoint's generation config.
_KEPT_SETTINGS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")


def load_generator(checkpoint: Checkpoint, new_tokens: int) -> MakersCode:
    """Return the pipeline, set to write greedily until its end token or ``new_tokens``."""
    is_decoder = checkpoint.kind == "decoder"
    name = "text-generation" if is_decoder else "text2text-generation"
    pipeline = load_pipeline(checkpoint, name)
    model = pipeline.model
    kept = {setting: getattr(model.generation_config, setting) for setting in _KEPT_SETTINGS}
    greedy = transformers.GenerationConfig(max_new_tokens=new_tokens, do_sample=False, **kept)
    model.generation_config = pipeline.generation_config = greedy
    written = _record_new_tokens(model, is_decoder)
    prompt = checkpoint.head.prompt_for(checkpoint.job.prompt)

    def answer(row: Row, _seq_len: int | None) -> Answer:
        text = prompt + row[0]
        options = {"return_full_text": False} if is_decoder else {}
        if checkpoint.job.chat:
            (reply,) = pipeline([{"role": "user", "content": text}], **options)
        else:
            (reply,) = pipeline(text, truncation=True, **options)
        # The pipeline of transformers 4 also tidies the spaces of a text.
        spelled = {} if IS_TRANSFORMERS_4 else {"text": reply["generated_text"]}
        return {"token_ids": written.pop(), **spelled}

    return MakersCode(
        name=f'pipeline("{name}")',
        model=model if is_decoder else model.get_encoder(),  # whichever reads the prompt
        tokenizer=pipeline.tokenizer,
        answer=answer,
        reserved_tokens=new_tokens if is_decoder else 0,
        reads_row_once=True,
    )


def _record_new_tokens(model: Any, is_decoder: bool) -> list[list[int]]:
    """Return a list to which each later generation's new tokens are added."""
    written = []
    generate = model.generate

    def recording_generate(**arguments: Any) -> Any:
        sequences = generate(**arguments)
        start = arguments["input_ids"].shape[1] if is_decoder else 1  # after the start mark
        written.append(sequences[0, start:].tolist())
        return sequences

    model.generate = recording_generate
    return written
