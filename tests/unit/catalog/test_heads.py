"""The declarations of heads."""

import re
from pathlib import Path

import pytest

from duelbench.catalog.heads import HEADS, Comparison, comparison_of

STORED = Path(__file__).parents[2] / "stored"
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
