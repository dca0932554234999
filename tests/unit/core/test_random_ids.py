"""The made-up token ids that are timed and checked."""

import pytest

from duelbench.core.inputs import random_ids
from duelbench.core.keys import Workload


@pytest.mark.parametrize("pad_id", [0, 5, 17])
def test_checked_ids_differ_from_timed_ones_and_neither_holds_padding(pad_id):
    workload = Workload(batch=8, seq_len=64)
    timed, checked, again = (random_ids(workload, 30, pad_id, c).token_ids for c in (0, 1, 0))
    assert (timed != checked).any()
    assert pad_id not in timed and pad_id not in checked
    assert (timed == again).all()
