"""Tell a checkpoint's head from its files, by the declarations in ``catalog/heads.py``."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from duelbench.catalog import heads
from duelbench.catalog.heads import HEADS, HeadKind, SavedAs
from duelbench.catalog.media import TEXT
from duelbench.worker.backend import Unsupported
from duelbench.worker.models import sentence_settings
from duelbench.worker.models.heads import Head
from duelbench.worker.models.model_files import ModelFiles


@dataclass(frozen=True)
class _Saved:
    """What a checkpoint shows of its head."""

    config: Any
    class_name: str
    medium: str
    files: ModelFiles | None


def head_of(config: Any, saved_class: str, medium: str, files: ModelFiles | None) -> Head:
    """Return a checkpoint's head with its settings, or raise ``Unsupported`` if it has none.

    ``files`` is None for a preset's random weights, which have nothing but a config.
    """
    saved = _Saved(config, saved_class, medium, files)
    for kind in HEADS.values():
        if kind.saved_as and _matches(kind.saved_as, saved):
            head = Head(kind, _auto_ending(kind.saved_as, saved))
            read_settings = _SETTINGS_READERS.get(kind)
            return read_settings(head, saved) if read_settings else head
    if config.model_type == "whisper":
        raise Unsupported("Whisper writes its transcript token by token; use task=generate")
    endings = dict.fromkeys(ending for way in _declared_ways() for ending in way.class_endings)
    raise Unsupported(
        f"task=predict knows no head of {saved_class or 'a model without architectures'}; use "
        f"task=forward, a sentence-transformers model, or one saved as {', '.join(endings)}"
    )


def _declared_ways() -> list[SavedAs]:
    return [kind.saved_as for kind in HEADS.values() if kind.saved_as]


def _matches(way: SavedAs, saved: _Saved) -> bool:
    if way.class_endings and not saved.class_name.endswith(way.class_endings):
        return False
    if way.medium and saved.medium != way.medium:
        return False
    if any(getattr(saved.config, key, None) != value for key, value in way.config.items()):
        return False
    return way.file is None or _holds(saved, way.file)


def _holds(saved: _Saved, file_name: str) -> bool:
    """Return whether the checkpoint has a file that shows its head.

    Out of the Hub's reach, an uncached file may exist or not. It counts as absent only if the saved
    class has a fine-tuned head. An embedder's config may still name the class that it was
    pretrained as, so that class is no reason to go on without knowing.
    """
    if saved.files is None:
        return False
    names_a_tuned_head = any(
        saved.class_name.endswith(way.class_endings) and not way.is_for_pretraining
        for way in _declared_ways()
    )
    return saved.files.file(file_name, must_know=not names_a_tuned_head) is not None


def _auto_ending(way: SavedAs, saved: _Saved) -> str:
    """Return what follows "AutoModel" in the name of the class that builds the model."""
    if saved.medium in way.auto_endings:
        return way.auto_endings[saved.medium]
    return next((ending for ending in way.class_endings if saved.class_name.endswith(ending)), "")


def _is_regression(saved: _Saved) -> bool:
    return getattr(saved.config, "problem_type", None) == "regression"


def _read_scorer(head: Head, saved: _Saved) -> Head:
    """Add the activation that a pipeline applies, or what ``CrossEncoder`` saved."""
    # The pipeline for images knows no regression.
    keeps_logit = _is_regression(saved) and head.suffix != "ForImageClassification"
    head = replace(head, activation="none" if keeps_logit else "sigmoid")
    if saved.files and saved.medium == TEXT:
        return sentence_settings.with_cross_encoder_settings(head, saved.config, saved.files)
    return head


def _read_classifier(head: Head, saved: _Saved) -> Head:
    """Refuse a regression on several values, whose outputs the pipeline takes for no classes."""
    if _is_regression(saved) and saved.medium == TEXT:
        raise Unsupported(
            f"task=predict takes a regression on one value, not {saved.config.num_labels}"
        )
    return head


def _read_embedder(head: Head, saved: _Saved) -> Head:
    assert saved.files  # it was told by one of them
    return sentence_settings.with_embedder_settings(head, saved.files)


#: Only for the heads whose makers save settings with them that change their answers.
_SETTINGS_READERS: dict[HeadKind, Callable[[Head, _Saved], Head]] = {
    heads.SCORER: _read_scorer,
    heads.CLASSIFIER: _read_classifier,
    heads.EMBEDDER: _read_embedder,
}
