"""Load the code that each head's users run today."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from duelbench.catalog.media import AUDIO, IMAGES
from duelbench.worker.backend import Unsupported
from duelbench.worker.checkpoint import Checkpoint

#: A text, a pair of texts, or the path of a file.
Row = Sequence[str]
#: With those fields of ``predict.py``'s answer that the outside code has too.
Answer = dict[str, Any]


@dataclass(frozen=True)
class Outside:
    name: str  # the value of the tag ``verified_against``
    model: Any  # transformers' model within it
    tokenizer: Any  # None for images and audio
    #: Gets a row, and the ``seq_len`` that was typed.
    answer: Callable[[Row, int | None], Answer]


def _pipeline(checkpoint: Checkpoint, task: str) -> Any:
    if task not in transformers.pipelines.get_supported_tasks():
        raise Unsupported(f"transformers {transformers.__version__} has no {task} pipeline")
    return transformers.pipeline(
        task,
        checkpoint.job.source,
        revision=checkpoint.files.revision,
        trust_remote_code=checkpoint.job.trust_remote_code,
        device="cpu",
        dtype=torch.float32,
    )


def _through(pipeline: Any, answer: Callable[[Row, int | None], Answer]) -> Outside:
    takes_text = pipeline.model.main_input_name == "input_ids"
    tokenizer = pipeline.tokenizer if takes_text else None
    return Outside(f'pipeline("{pipeline.task}")', pipeline.model, tokenizer, answer)


def _prompted(checkpoint: Checkpoint, text: str) -> str:
    """A pipeline knows no prompts, so its user puts one before the text."""
    return checkpoint.head.prompt_for(checkpoint.job.prompt) + text


def _heard(pipeline: Any, row: Row) -> Any:
    """The pipeline itself would need ffmpeg to read a file."""
    from duelbench.portable.clips import read_clip

    return read_clip(row[0], pipeline.feature_extractor.sampling_rate)


def _classifying(
    checkpoint: Checkpoint, shaped: Callable[[list[Answer]], Answer], **options: Any
) -> Outside:
    """``shaped`` gets every label with its score, the best first."""
    medium = {IMAGES: "image", AUDIO: "audio"}.get(checkpoint.medium, "text")
    pipeline = _pipeline(checkpoint, f"{medium}-classification")
    options["top_k"] = pipeline.model.config.num_labels

    def answer(row: Row, _seq_len: int | None) -> Answer:
        if medium == "image":
            return shaped(pipeline(row[0], **options))
        if medium == "audio":
            return shaped(pipeline(_heard(pipeline, row), **options))
        texts = {"text": _prompted(checkpoint, row[0]), "text_pair": row[1] if row[1:] else None}
        return shaped(pipeline(texts, truncation=True, **options))

    return _through(pipeline, answer)


def _sentence_model(checkpoint: Checkpoint, class_name: str) -> tuple[Any, dict[str, str]]:
    """Also the arguments that choose the prompt. Without any, it takes its own default."""
    import sentence_transformers

    job = checkpoint.job
    model = getattr(sentence_transformers, class_name)(
        job.source,
        revision=checkpoint.files.revision,
        trust_remote_code=job.trust_remote_code,
        device="cpu",
        model_kwargs={"dtype": torch.float32},
    ).float()
    if job.prompt is None:
        return model, {}
    return model, {"prompt_name" if job.prompt in model.prompts else "prompt": job.prompt}


# The functions below are named in ``catalog/heads.py``.


def classifier(checkpoint: Checkpoint) -> Outside:
    return _classifying(checkpoint, lambda scored: scored[0])


def multi_label(checkpoint: Checkpoint) -> Outside:
    def above_one_half(scored: list[Answer]) -> Answer:
        chosen = [one for one in scored if one["score"] > 0.5]
        chosen.sort(key=lambda one: checkpoint.classes.index(one["label"]))
        return {"labels": [o["label"] for o in chosen], "scores": [o["score"] for o in chosen]}

    # The pipeline for audio applies a softmax unless it is told otherwise.
    told = {"function_to_apply": "sigmoid"} if checkpoint.medium == AUDIO else {}
    return _classifying(checkpoint, above_one_half, **told)


def scorer(checkpoint: Checkpoint) -> Outside:
    if not checkpoint.head.is_cross_encoder:
        is_audio = checkpoint.medium == AUDIO
        told = {"function_to_apply": checkpoint.head.activation} if is_audio else {}
        return _classifying(checkpoint, lambda scored: scored[0], **told)
    model, prompt = _sentence_model(checkpoint, "CrossEncoder")

    def answer(row: Row, _seq_len: int | None) -> Answer:
        if len(row) < 2:
            raise Unsupported("CrossEncoder.predict takes only pairs")
        return {"score": float(model.predict([tuple(row)], **prompt)[0])}

    return Outside("CrossEncoder.predict", model.transformers_model, model.tokenizer, answer)


def embedder(checkpoint: Checkpoint) -> Outside:
    model, prompt = _sentence_model(checkpoint, "SentenceTransformer")

    def answer(row: Row, _seq_len: int | None) -> Answer:
        return {"embedding": model.encode(row[0], **prompt).tolist()}

    return Outside("SentenceTransformer.encode", model.transformers_model, model.tokenizer, answer)


def tagger(checkpoint: Checkpoint) -> Outside:
    pipeline = _pipeline(checkpoint, "token-classification")

    def answer(row: Row, _seq_len: int | None) -> Answer:
        entities = []
        for found in pipeline(row[0], aggregation_strategy="simple"):
            entity = {"label": found["entity_group"], "score": float(found["score"])}
            if (start := found["start"]) is not None:
                end = found["end"]
                entity |= {"text": row[0][start:end], "start": int(start), "end": int(end)}
            entities.append(entity)
        return {"entities": entities}

    return _through(pipeline, answer)


def questions(checkpoint: Checkpoint) -> Outside:
    pipeline = _pipeline(checkpoint, "question-answering")

    def answer(row: Row, seq_len: int | None) -> Answer:
        if not all(row):  # which the pipeline refuses
            return {}
        question = _prompted(checkpoint, row[0])
        found = pipeline(question=question, context=row[1], max_seq_len=seq_len)
        return {"text": found.pop("answer"), **found}

    return _through(pipeline, answer)


def masked_words(checkpoint: Checkpoint) -> Outside:
    pipeline = _pipeline(checkpoint, "fill-mask")

    def answer(row: Row, _seq_len: int | None) -> Answer:
        text = _prompted(checkpoint, row[0])
        try:
            found = pipeline(text, top_k=1, tokenizer_kwargs={"truncation": True})
        except transformers.pipelines.PipelineException:  # its only mask was cut off
            return {"token_ids": []}
        for_each_mask = found if isinstance(found[0], list) else [found]
        return {"token_ids": [best["token"] for (best,) in for_each_mask]}

    return _through(pipeline, answer)


def speech(checkpoint: Checkpoint) -> Outside:
    pipeline = _pipeline(checkpoint, "automatic-speech-recognition")
    if pipeline.type != "ctc":
        raise Unsupported("its pipeline decodes with a language model, and duelbench greedily")

    def answer(row: Row, _seq_len: int | None) -> Answer:
        return {"text": " ".join(pipeline(_heard(pipeline, row))["text"].split())}

    return _through(pipeline, answer)
