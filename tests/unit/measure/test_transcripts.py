"""The agreement of transcripts."""

import pytest

from duelbench.data.rows import Row
from duelbench.measure.checks import agreement

ROWS = [Row(number, (), None, 0) for number in range(4)]


def test_speech_counts_wrong_lost_and_added_words():
    pieces = [" a", " b", " c", "d"]
    theirs = [[0, 1, 2], [0, 1, 2], [0, 1, 2, 0], []]
    ours = [[0, 1, 3, 2], [0, 2], [0, 1, 2, 0], [1]]
    found = agreement.agreement_of("speech", ROWS, ours, theirs, pieces)
    assert found["agreement"] == pytest.approx(1 - 3 / 10) and found["differing_rows"] == "0, 1, 3"
