"""Every kind of head, declared once.

A head is what turns a model's hidden states into the answer that its users get. Telling it from a
checkpoint's files, building it, batching its rows, agreement, the handed-over script, its README
and its MLflow signature all follow from a declaration here. Code elsewhere asks a ``HeadKind`` for
one of its properties, and does not test for a particular head.

A new head needs three things:

1. Its declaration here, with a place in ``HEADS``.
2. Its module in ``duelbench.portable``, which turns a row's outputs into its answer.
3. Its loader in ``worker/serving/makers_loaders.py``, for the code that its users run today.
"""

import enum
import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from duelbench.catalog.media import AUDIO, TEXT

#: The outputs of a model without its head that are checked against the reference.
COMPARED = ("last_hidden_state", "pooler_output", "encoder_last_hidden_state")


class Comparison(enum.Enum):
    """How two setups' answers for the same rows give one figure of agreement."""

    EQUALITY = enum.auto()  # the share of rows with equal answers
    ENTITIES = enum.auto()  # the F1 over the entities of all rows
    POSITIONS = enum.auto()  # the share of positions with the same token
    WORDS = enum.auto()  # 1 minus the word error rate
    COSINE = enum.auto()  # the mean cosine of each row's two vectors
    RANKS = enum.auto()  # the rank correlation of the rows' scores

    @property
    def is_discrete(self) -> bool:
        """Whether a row's answer either differs or does not."""
        return self not in (Comparison.COSINE, Comparison.RANKS)


class Pairs(enum.Enum):
    """Whether a row may be two texts."""

    NEVER = enum.auto()
    ALLOWED = enum.auto()
    REQUIRED = enum.auto()


@dataclass(frozen=True, kw_only=True)
class SavedAs:
    """What shows that a checkpoint has a head, and which class of transformers builds it.

    All that is given has to hold. A checkpoint has the first head in ``HEADS`` for which it does.
    """

    #: The name of the class that it was saved from ends in one of these. That ending also names the
    #: auto class: "ForCTC" is built by ``AutoModelForCTC``. Without any, ``AutoModel`` builds it.
    class_endings: tuple[str, ...] = ()
    #: Its config has these values.
    config: Mapping[str, Any] = field(default_factory=dict)
    #: It holds a file of this name.
    file: str | None = None
    #: It takes this medium.
    medium: str | None = None
    #: For each medium whose auto class ends otherwise than the saved class, that ending.
    auto_endings: Mapping[str, str] = field(default_factory=dict)
    #: Models are pretrained with this head, so a config may still name it after it was replaced.
    is_for_pretraining: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadKind:
    """One kind of head. What a particular checkpoint saved with it is the worker's ``Head``."""

    name: str  # the value of the tag ``head``

    # How it is found and built

    #: None if only a task chooses it, and no checkpoint.
    saved_as: SavedAs | None = None
    #: The outputs of the model that an answer is read from.
    outputs: tuple[str, ...] = ("logits",)
    #: It may read the model's pooler, so a checkpoint that lacks the pooler's weights is refused.
    needs_pooler: bool = True

    # What it takes

    pairs: Pairs = Pairs.NEVER
    #: What messages call the two texts, where a pair is required.
    pair_names: tuple[str, str] = ("text", "partner")
    #: Why no prompt may go before its rows. Empty if one may.
    why_no_prompt: str = ""
    #: It has outputs for each token. Its module then also tokenises, to mark those that count.
    is_per_token: bool = False
    #: It needs each token's place in the text, which only a fast tokeniser gives.
    needs_token_offsets: bool = False
    #: It never cuts a long row, but reads it in windows of at most so many tokens.
    window_tokens: int | None = None
    #: It answers for the masks in a row, so a row without any is given some.
    fills_masks: bool = False

    # What it answers

    #: The module of ``duelbench.portable`` that turns its outputs into answers.
    module: str = ""
    #: The fields of an answer with their types. Empty if it cannot be handed over.
    prints: Mapping[str, Any] = field(default_factory=dict)
    #: Those of them that a worker leaves out, since it has no tokeniser to spell them with.
    spelled_fields: tuple[str, ...] = ()
    #: What the caller of a handed-over script may choose besides a prompt, with the defaults.
    script_options: Mapping[str, str] = field(default_factory=dict)
    #: An answer is a vector to search with, so each row's nearest neighbours have to stay too.
    is_embedding: bool = False
    #: An answer is the number of one class, which a row's true label can be compared with.
    has_accuracy: bool = False

    # How two setups' answers are compared

    comparison: Comparison
    #: What its agreement is, in words. Results store them, so they must never be reworded.
    measure: str
    #: The field of a printed answer that agreement goes by.
    judged_by: str = ""
    #: A setup is led along the reference's text, so that each of its tokens can be compared.
    is_led_by_reference: bool = False

    @property
    def code(self) -> ModuleType:
        """Its module of ``duelbench.portable``, imported."""
        return importlib.import_module(f"duelbench.portable.{self.module}")

    @property
    def takes_prompt(self) -> bool:
        return not self.why_no_prompt

    @property
    def reads_in_windows(self) -> bool:
        return self.window_tokens is not None

    @property
    def is_transcript(self) -> bool:
        """Whether an answer is a list of token ids, which the tokeniser's pieces spell as words."""
        return self.comparison is Comparison.WORDS


#: Three heads are saved from these classes. Their configs tell them apart, as in the pipelines.
_FOR_CLASSIFICATION = SavedAs(
    class_endings=("ForSequenceClassification", "ForImageClassification", "ForAudioClassification"),
    auto_endings={AUDIO: "ForAudioClassification"},  # as for Wav2Vec2ForSequenceClassification
)

SCORER = HeadKind(
    name="scorer",
    saved_as=replace(_FOR_CLASSIFICATION, config={"num_labels": 1}),
    pairs=Pairs.ALLOWED,
    module="scorer",
    prints={"label": str, "score": float, "logit": float},
    comparison=Comparison.RANKS,
    measure="rank correlation",
    judged_by="logit",
)
MULTI_LABEL = HeadKind(
    name="multi-label classifier",
    saved_as=replace(_FOR_CLASSIFICATION, config={"problem_type": "multi_label_classification"}),
    pairs=Pairs.ALLOWED,
    module="multi_label",
    prints={"labels": list[str], "scores": list[float]},
    comparison=Comparison.EQUALITY,
    measure="share of rows with the same labels",
    judged_by="labels",
)
CLASSIFIER = HeadKind(
    name="classifier",
    saved_as=_FOR_CLASSIFICATION,
    pairs=Pairs.ALLOWED,
    module="classifier",
    prints={"label": str, "score": float},
    has_accuracy=True,
    comparison=Comparison.EQUALITY,
    measure="share of rows with the same label",
    judged_by="label",
)
EMBEDDER = HeadKind(
    name="embedder",
    saved_as=SavedAs(file="modules.json", medium=TEXT),  # which sentence-transformers writes
    outputs=("embedding",),
    needs_pooler=False,
    module="embedder",
    prints={"embedding": list[float]},
    is_embedding=True,
    comparison=Comparison.COSINE,
    measure="mean cosine",
    judged_by="embedding",
)
TAGGER = HeadKind(
    name="token classifier",
    saved_as=SavedAs(class_endings=("ForTokenClassification",)),
    needs_pooler=False,
    why_no_prompt="a token classifier would tag the prompt too",
    is_per_token=True,
    module="tagger",
    prints={"entities": list[dict[str, Any]]},
    script_options={"aggregation": "simple"},
    comparison=Comparison.ENTITIES,
    measure="F1 of the entities",
    judged_by="entities",
)
QUESTIONS = HeadKind(
    name="question answering",
    saved_as=SavedAs(class_endings=("ForQuestionAnswering",)),
    outputs=("start_logits", "end_logits"),
    needs_pooler=False,
    pairs=Pairs.REQUIRED,
    pair_names=("question", "context"),
    is_per_token=True,
    needs_token_offsets=True,
    window_tokens=384,  # as in transformers' pipeline
    module="questions",
    prints={"text": str, "score": float, "start": int, "end": int, "tokens": list[int]},
    comparison=Comparison.EQUALITY,
    measure="share of rows with the same answer",
    judged_by="text",
)
MASKED_WORDS = HeadKind(
    name="masked words",
    saved_as=SavedAs(class_endings=("ForMaskedLM",), is_for_pretraining=True),
    needs_pooler=False,
    is_per_token=True,
    fills_masks=True,
    module="masked_words",
    prints={"words": list[str], "token_ids": list[int]},
    comparison=Comparison.POSITIONS,
    measure="share of masked positions with the same word",
    judged_by="token_ids",
)
SPEECH = HeadKind(
    name="speech",
    saved_as=SavedAs(class_endings=("ForCTC",)),
    module="speech",
    prints={"text": str},
    comparison=Comparison.WORDS,
    measure="1 minus the word error rate",
    judged_by="text",
)
GENERATION = HeadKind(
    name="generation",
    module="generation",
    prints={"text": str, "token_ids": list[int], "has_ended": bool},
    spelled_fields=("text",),
    judged_by="token_ids",
    comparison=Comparison.POSITIONS,
    measure="share of positions with the same next token",
    is_led_by_reference=True,
)
NO_HEAD = HeadKind(
    name="none",
    outputs=COMPARED,
    module="hidden_states",
    comparison=Comparison.COSINE,
    measure="mean cosine of the last hidden states",
)

#: By their names, in the order in which a checkpoint is held against them. A special case comes
#: before the general one. The embedder follows the classifiers, since sentence-transformers writes
#: its file for a reranker too. It precedes the others, whose class an embedder's config may name.
HEADS = {
    kind.name: kind
    for kind in (
        SCORER,
        MULTI_LABEL,
        CLASSIFIER,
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
