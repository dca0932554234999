"""The declarations of heads."""

import ast
import re
from pathlib import Path

import pytest

from duelbench.catalog import heads
from duelbench.catalog.heads import HEADS, Comparison, HeadKind, comparison_of

STORED = Path(__file__).parents[2] / "stored"
LOADERS_FILE = Path(heads.__file__).parents[1] / "worker/serving/makers_loaders.py"
OF_CHECKPOINTS = [kind for kind in HEADS.values() if kind.saved_as]
#: Every wording that a release has stored.
RELEASED_MEASURES = {
    "share of rows with the same label": Comparison.EQUALITY,
    "share of rows with the same labels": Comparison.EQUALITY,
    "share of rows with the same answer": Comparison.EQUALITY,
    "share of masked positions with the same word": Comparison.POSITIONS,
    "share of positions with the same next token": Comparison.POSITIONS,
    "F1 of the entities": Comparison.ENTITIES,
    "1 minus the word error rate": Comparison.WORDS,
    "rank correlation": Comparison.RANKS,
    "mean cosine": Comparison.COSINE,
    "mean cosine of the last hidden states": Comparison.COSINE,
}


@pytest.mark.parametrize(("words", "comparison"), RELEASED_MEASURES.items())
def test_a_released_measure_leads_to_its_comparison(words, comparison):
    assert comparison_of(words) is comparison


def test_every_measure_in_the_stored_sweeps_is_known():
    text = "".join(file.read_text() for file in STORED.rglob("*.json"))
    measures = set(re.findall(r'"agreement_measure": "([^"]+)"', text))
    assert measures and all(map(comparison_of, measures))


@pytest.mark.parametrize("words", ["", "share", "mean cosine of a later release"])
def test_other_words_lead_to_no_comparison(words):
    assert comparison_of(words) is None


def test_heads_that_share_a_measure_share_its_comparison():
    assert all(comparison_of(kind.measure) is kind.comparison for kind in HEADS.values())


def test_every_declared_head_is_listed():
    declared = {value for value in vars(heads).values() if isinstance(value, HeadKind)}
    assert declared == set(HEADS.values())


@pytest.mark.parametrize("kind", OF_CHECKPOINTS, ids=lambda kind: kind.name)
def test_a_head_of_checkpoints_has_the_module_that_it_names(kind):
    assert kind.judged_by in kind.prints
    assert callable(kind.code.answer) and callable(kind.code.decide)
    assert hasattr(kind.code, "tokenise") == kind.is_per_token


def test_every_head_of_checkpoints_has_a_loader_of_its_makers_code():
    """The table is read from its source, since importing it would start PyTorch."""
    (table,) = (
        statement.value
        for statement in ast.parse(LOADERS_FILE.read_text()).body
        if isinstance(statement, ast.AnnAssign) and statement.target.id == "LOADERS"
    )
    assert {getattr(heads, key.attr) for key in table.keys} == set(OF_CHECKPOINTS)


def test_the_makers_code_shares_only_the_reading_of_an_audio_file_with_ours():
    imported = re.findall(r"(?:from|import) duelbench\.portable.*", LOADERS_FILE.read_text())
    assert imported == ["from duelbench.portable.clips import read_clip"]
