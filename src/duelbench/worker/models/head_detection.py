"""Tell a checkpoint's head from its files.

sentence-transformers' files are read here, and not through that library, because it needs
PyTorch and seconds to import, and most workers must do without. ``makers.py`` loads the library
itself, so a setting that is missed here ends as a ``mismatch``.
"""

import json
from typing import Any

from duelbench.catalog import heads
from duelbench.catalog.media import AUDIO, TEXT
from duelbench.worker.backend import Unsupported
from duelbench.worker.models.heads import Head
from duelbench.worker.models.model_files import ModelFiles
from duelbench.worker.models.sentence_settings import embedder, with_cross_encoder

_CLASSIFIERS = ("ForSequenceClassification", "ForImageClassification", "ForAudioClassification")
#: By the end of the name of the class that the checkpoint was saved from.
_OTHER_KINDS = {
    "ForTokenClassification": heads.TAGGER,
    "ForQuestionAnswering": heads.QUESTIONS,
    "ForMaskedLM": heads.MASKED_WORDS,
    "ForCTC": heads.SPEECH,
}


def head_of(config: Any, saved_as: str, medium: str, files: ModelFiles | None) -> Head:
    """``files`` is None for a preset's random weights, which have nothing but a config."""
    suffixes = (*_CLASSIFIERS, *_OTHER_KINDS)
    suffix = next(filter(saved_as.endswith, suffixes), "")
    if suffix in _CLASSIFIERS:
        head = _classifier(config, "ForAudioClassification" if medium == AUDIO else suffix, medium)
        is_reranker = head.kind is heads.SCORER and medium == TEXT
        return with_cross_encoder(head, config, files) if files and is_reranker else head
    if files and medium == TEXT:
        # An embedder's config may still name the class that it was pretrained as.
        is_likely = suffix in ("", "ForMaskedLM")
        if modules := files.file("modules.json", must_know=is_likely):
            return embedder(json.loads(modules.read_bytes()), files)
    if config.model_type == "whisper":
        raise Unsupported("Whisper writes its transcript token by token; use task=generate")
    if not suffix:
        raise Unsupported(
            f"task=predict knows no head of {saved_as or 'a model without architectures'}; use "
            f"task=forward, a sentence-transformers model, or one saved as {', '.join(suffixes)}"
        )
    return Head(_OTHER_KINDS[suffix], suffix)


def _classifier(config: Any, suffix: str, medium: str) -> Head:
    """By the pipelines' rules. That for images knows no regression."""
    problem = getattr(config, "problem_type", None)
    is_regression = problem == "regression"
    if config.num_labels == 1:
        is_raw = is_regression and suffix != "ForImageClassification"
        return Head(heads.SCORER, suffix, "none" if is_raw else "sigmoid")
    if is_regression and medium == TEXT:
        raise Unsupported(f"task=predict takes a regression on one value, not {config.num_labels}")
    is_multi_label = problem == "multi_label_classification"
    return Head(heads.MULTI_LABEL if is_multi_label else heads.CLASSIFIER, suffix)
