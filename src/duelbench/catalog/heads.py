"""Every kind of head, declared once.

Agreement, the check against outside code, the handed-over script, its README and its MLflow
signature all follow from a declaration here. A new kind also needs the two pieces of code that
its declaration names: a module of ``duelbench.portable``, and a function of
``worker/models/makers.py``.
"""

import enum
import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

#: The outputs of a model without its head that are checked against the reference.
COMPARED = ("last_hidden_state", "pooler_output", "encoder_last_hidden_state")


class Comparison(enum.Enum):
    """How two setups' answers for the same rows give one figure of agreement."""

    EQUALITY = enum.auto()
    ENTITIES = enum.auto()
    POSITIONS = enum.auto()
    WORDS = enum.auto()
    COSINE = enum.auto()
    RANKS = enum.auto()

    @property
    def is_discrete(self) -> bool:
        """Whether a row's answer either differs or does not."""
        return self not in (Comparison.COSINE, Comparison.RANKS)


class Pairs(enum.Enum):
    """Whether a row may be two texts."""

    NEVER = enum.auto()
    ALLOWED = enum.auto()
    REQUIRED = enum.auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadKind:
    name: str  # the value of the tag ``head``
    measure: str  # what its agreement is, in words. It is stored, so it must never be reworded.
    comparison: Comparison
    outputs: tuple[str, ...] = ("logits",)  # of the model
    pairs: Pairs = Pairs.NEVER
    #: It has outputs for each token. Its module then also tokenises, to mark those that count.
    is_per_token: bool = False
    #: The module of ``duelbench.portable`` that turns its outputs into answers.
    module: str = ""
    #: The function of ``worker/models/makers.py`` that loads the code which its users run today.
    makers: str = ""
    #: The fields of an answer, with their types, and the one that agreement goes by.
    prints: Mapping[str, Any] = field(default_factory=dict)
    judged_by: str = ""

    @property
    def code(self) -> ModuleType:
        return importlib.import_module(f"duelbench.portable.{self.module}")


CLASSIFIER = HeadKind(
    name="classifier",
    measure="share of rows with the same label",
    comparison=Comparison.EQUALITY,
    pairs=Pairs.ALLOWED,
    module="classifier",
    makers="classifier",
    prints={"label": str, "score": float},
    judged_by="label",
)
MULTI_LABEL = HeadKind(
    name="multi-label classifier",
    measure="share of rows with the same labels",
    comparison=Comparison.EQUALITY,
    pairs=Pairs.ALLOWED,
    module="multi_label",
    makers="multi_label",
    prints={"labels": list[str], "scores": list[float]},
    judged_by="labels",
)
SCORER = HeadKind(
    name="scorer",
    measure="rank correlation",
    comparison=Comparison.RANKS,
    pairs=Pairs.ALLOWED,
    module="scorer",
    makers="scorer",
    prints={"label": str, "score": float, "logit": float},
    judged_by="logit",
)
EMBEDDER = HeadKind(
    name="embedder",
    measure="mean cosine",
    comparison=Comparison.COSINE,
    outputs=("embedding",),
    module="embedder",
    makers="embedder",
    prints={"embedding": list[float]},
    judged_by="embedding",
)
TAGGER = HeadKind(
    name="token classifier",
    measure="F1 of the entities",
    comparison=Comparison.ENTITIES,
    is_per_token=True,
    module="tagger",
    makers="tagger",
    prints={"entities": list[dict[str, Any]]},
    judged_by="entities",
)
QUESTIONS = HeadKind(
    name="question answering",
    measure="share of rows with the same answer",
    comparison=Comparison.EQUALITY,
    outputs=("start_logits", "end_logits"),
    pairs=Pairs.REQUIRED,
    is_per_token=True,
    module="questions",
    makers="questions",
    prints={"text": str, "score": float, "start": int, "end": int, "tokens": list[int]},
    judged_by="text",
)
MASKED_WORDS = HeadKind(
    name="masked words",
    measure="share of masked positions with the same word",
    comparison=Comparison.POSITIONS,
    is_per_token=True,
    module="masked_words",
    makers="masked_words",
    prints={"words": list[str], "token_ids": list[int]},
    judged_by="token_ids",
)
SPEECH = HeadKind(
    name="speech",
    measure="1 minus the word error rate",
    comparison=Comparison.WORDS,
    module="speech",
    makers="speech",
    prints={"text": str},
    judged_by="text",
)
GENERATION = HeadKind(
    name="generation",
    measure="share of positions with the same next token",
    comparison=Comparison.POSITIONS,
)
NO_HEAD = HeadKind(
    name="none",
    measure="mean cosine of the last hidden states",
    comparison=Comparison.COSINE,
    outputs=COMPARED,
    module="hidden_states",
)

#: By their names.
HEADS = {
    kind.name: kind
    for kind in (
        CLASSIFIER,
        MULTI_LABEL,
        SCORER,
        EMBEDDER,
        TAGGER,
        QUESTIONS,
        MASKED_WORDS,
        SPEECH,
        GENERATION,
        NO_HEAD,
    )
}


def comparison_of(agreement_measure: str) -> Comparison | None:
    """Return how a stored result's agreement was computed, given its ``agreement_measure``.

    Results and decisions store only those words, which every release has written alike. Return None
    for a result without agreement, and for the words of a head that this release does not have.
    """
    for kind in HEADS.values():
        if kind.measure == agreement_measure:
            return kind.comparison
    return None
