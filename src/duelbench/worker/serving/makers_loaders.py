"""For each head, load the code that its users run today: a pipeline, or sentence-transformers.

Nothing here may use the tokenising or decoding of ``duelbench.portable``, which it is there to
check.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers

from duelbench.catalog import heads
from duelbench.catalog.heads import HeadKind
from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.protocol.failures import NoPipeline
from duelbench.worker.backend import Unsupported
from duelbench.worker.checkpoint import Checkpoint

#: A text, a pair of texts, or the path of a file.
Row = Sequence[str]
#: Those fields of ``predict.py``'s answer that the makers' code has too.
Answer = dict[str, Any]
#: Answers one row, given the ``seq_len`` that was typed. The tokeniser already cuts there.
AnswerFunction = Callable[[Row, int | None], Answer]

_CLASSIFICATION_PIPELINES = {
    TEXT: "text-classification",
    IMAGES: "image-classification",
    AUDIO: "audio-classification",
}


@dataclass(frozen=True)
class MakersCode:
    """A checkpoint, loaded as its users load it."""

    name: str  # the value of the tag ``verified_against``
    model: Any  # transformers' model within it
    tokenizer: Any  # None for images and audio
    answer: AnswerFunction
    #: Returns the fields of an answer that the code does not show, given its model's outputs.
    read_outputs: Callable[[Any], Answer] | None = None
    #: A row has to leave room for so many tokens within the model's limit.
    reserved_tokens: int = 0
    #: Only the model's first call gets the row. The later ones get what it has written.
    reads_row_once: bool = False


# What the loaders share


def load_pipeline(checkpoint: Checkpoint, pipeline_name: str) -> Any:
    if pipeline_name not in transformers.pipelines.get_supported_tasks():
        version = transformers.__version__
        raise NoPipeline(f"transformers {version} has no {pipeline_name} pipeline")
    return transformers.pipeline(
        pipeline_name,
        checkpoint.job.source,
        revision=checkpoint.files.revision,
        trust_remote_code=checkpoint.job.trust_remote_code,
        device="cpu",
        dtype=torch.float32,
    )


def _pipeline_code(pipeline: Any, answer: AnswerFunction) -> MakersCode:
    takes_text = pipeline.model.main_input_name == "input_ids"
    tokenizer = pipeline.tokenizer if takes_text else None
    return MakersCode(f'pipeline("{pipeline.task}")', pipeline.model, tokenizer, answer)


def _with_prompt(checkpoint: Checkpoint, text: str) -> str:
    """Put the prompt before a text, as a user has to for a pipeline, which knows no prompts."""
    return checkpoint.head.prompt_for(checkpoint.job.prompt) + text


def _waveform_of(row: Row, pipeline: Any) -> Any:
    """Read a row's clip. The pipeline itself would need ffmpeg for that."""
    from duelbench.portable.clips import read_clip

    return read_clip(row[0], pipeline.feature_extractor.sampling_rate)


def _load_classification(
    checkpoint: Checkpoint,
    answer_from: Callable[[list[Answer]], Answer],
    audio_activation: str | None = None,
) -> MakersCode:
    """Load the classification pipeline of the checkpoint's medium.

    ``answer_from`` gets every label with its score, the best first. The pipeline for audio applies
    a softmax whatever the config says, unless it is given ``audio_activation``.
    """
    medium = checkpoint.medium
    pipeline = load_pipeline(checkpoint, _CLASSIFICATION_PIPELINES[medium])
    options = {"top_k": pipeline.model.config.num_labels}
    if medium == AUDIO and audio_activation:
        options["function_to_apply"] = audio_activation

    def answer(row: Row, _seq_len: int | None) -> Answer:
        if medium == IMAGES:
            return answer_from(pipeline(row[0], **options))
        if medium == AUDIO:
            return answer_from(pipeline(_waveform_of(row, pipeline), **options))
        second_text = row[1] if len(row) > 1 else None
        texts = {"text": _with_prompt(checkpoint, row[0]), "text_pair": second_text}
        return answer_from(pipeline(texts, truncation=True, **options))

    return _pipeline_code(pipeline, answer)


def _best_label(scored_labels: list[Answer]) -> Answer:
    return scored_labels[0]


def _load_sentence_model(checkpoint: Checkpoint, class_name: str) -> Any:
    import sentence_transformers

    return getattr(sentence_transformers, class_name)(
        checkpoint.job.source,
        revision=checkpoint.files.revision,
        trust_remote_code=checkpoint.job.trust_remote_code,
        device="cpu",
        model_kwargs={"dtype": torch.float32},
    ).float()


def _prompt_arguments(checkpoint: Checkpoint, sentence_model: Any) -> dict[str, str]:
    """Return the arguments that choose the prompt. Without any, the model takes its default."""
    prompt = checkpoint.job.prompt
    if prompt is None:
        return {}
    return {"prompt_name": prompt} if prompt in sentence_model.prompts else {"prompt": prompt}


# The loaders


def _load_classifier(checkpoint: Checkpoint) -> MakersCode:
    return _load_classification(checkpoint, _best_label)


def _load_multi_label(checkpoint: Checkpoint) -> MakersCode:
    def labels_above_one_half(scored_labels: list[Answer]) -> Answer:
        chosen = [scored for scored in scored_labels if scored["score"] > 0.5]
        chosen.sort(key=lambda scored: checkpoint.classes.index(scored["label"]))
        return {
            "labels": [scored["label"] for scored in chosen],
            "scores": [scored["score"] for scored in chosen],
        }

    return _load_classification(checkpoint, labels_above_one_half, audio_activation="sigmoid")


def _load_scorer(checkpoint: Checkpoint) -> MakersCode:
    head = checkpoint.head
    if head.is_cross_encoder:
        code = _load_cross_encoder(checkpoint)
    else:
        code = _load_classification(checkpoint, _best_label, audio_activation=head.activation)
    return replace(code, read_outputs=lambda outputs: {"logit": outputs.logits.item()})


def _load_cross_encoder(checkpoint: Checkpoint) -> MakersCode:
    model = _load_sentence_model(checkpoint, "CrossEncoder")
    prompt_arguments = _prompt_arguments(checkpoint, model)

    def answer(row: Row, _seq_len: int | None) -> Answer:
        if len(row) < 2:
            raise Unsupported("CrossEncoder.predict takes only pairs")
        return {"score": float(model.predict([tuple(row)], **prompt_arguments)[0])}

    return MakersCode("CrossEncoder.predict", model.transformers_model, model.tokenizer, answer)


def _load_embedder(checkpoint: Checkpoint) -> MakersCode:
    model = _load_sentence_model(checkpoint, "SentenceTransformer")
    prompt_arguments = _prompt_arguments(checkpoint, model)

    def answer(row: Row, _seq_len: int | None) -> Answer:
        return {"embedding": model.encode(row[0], **prompt_arguments).tolist()}

    name = "SentenceTransformer.encode"
    return MakersCode(name, model.transformers_model, model.tokenizer, answer)


def _load_tagger(checkpoint: Checkpoint) -> MakersCode:
    pipeline = load_pipeline(checkpoint, "token-classification")

    def answer(row: Row, _seq_len: int | None) -> Answer:
        text = row[0]
        entities = []
        for group in pipeline(text, aggregation_strategy="simple"):
            entity = {"label": group["entity_group"], "score": float(group["score"])}
            if group["start"] is not None:  # a tokeniser that is written in Python gives none
                start, end = int(group["start"]), int(group["end"])
                entity |= {"text": text[start:end], "start": start, "end": end}
            entities.append(entity)
        return {"entities": entities}

    return _pipeline_code(pipeline, answer)


def _load_questions(checkpoint: Checkpoint) -> MakersCode:
    pipeline = load_pipeline(checkpoint, "question-answering")

    def answer(row: Row, seq_len: int | None) -> Answer:
        if not all(row):  # the pipeline refuses an empty question or context
            return {}
        question = _with_prompt(checkpoint, row[0])
        span = pipeline(question=question, context=row[1], max_seq_len=seq_len)
        return {"text": span.pop("answer"), **span}

    return _pipeline_code(pipeline, answer)


def _load_masked_words(checkpoint: Checkpoint) -> MakersCode:
    pipeline = load_pipeline(checkpoint, "fill-mask")

    def answer(row: Row, _seq_len: int | None) -> Answer:
        text = _with_prompt(checkpoint, row[0])
        try:
            guesses = pipeline(text, top_k=1, tokenizer_kwargs={"truncation": True})
        except transformers.pipelines.PipelineException:  # its only mask was cut off
            return {"token_ids": []}
        has_several_masks = isinstance(guesses[0], list)
        guesses_by_mask = guesses if has_several_masks else [guesses]
        return {"token_ids": [best["token"] for (best,) in guesses_by_mask]}

    return _pipeline_code(pipeline, answer)


def _load_speech(checkpoint: Checkpoint) -> MakersCode:
    pipeline = load_pipeline(checkpoint, "automatic-speech-recognition")
    if pipeline.type != "ctc":
        raise Unsupported("its pipeline decodes with a language model, and duelbench greedily")

    def answer(row: Row, _seq_len: int | None) -> Answer:
        transcript = pipeline(_waveform_of(row, pipeline))["text"]
        return {"text": " ".join(transcript.split())}

    return _pipeline_code(pipeline, answer)


#: Every head that a checkpoint can be saved with has a loader.
LOADERS: dict[HeadKind, Callable[[Checkpoint], MakersCode]] = {
    heads.SCORER: _load_scorer,
    heads.MULTI_LABEL: _load_multi_label,
    heads.CLASSIFIER: _load_classifier,
    heads.EMBEDDER: _load_embedder,
    heads.TAGGER: _load_tagger,
    heads.QUESTIONS: _load_questions,
    heads.MASKED_WORDS: _load_masked_words,
    heads.SPEECH: _load_speech,
}
