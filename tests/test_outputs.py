import numpy as np
import pytest

from duelbench import positions
from duelbench.inputs import random_ids
from duelbench.keys import Workload
from duelbench.measure.outputs import TOLERANCE, check_finite, output_error
from duelbench.measure.process import Failure
from duelbench.worker import digest


def hidden(array):
    return digest.pack({"last_hidden_state": array})


def generated(tokens, logits):
    return digest.pack(digest.generation(np.array([tokens]), [np.array(logits, float)], 3))


def test_the_error_is_relative():
    values = np.random.default_rng(0).normal(size=(4, 512, 64)) * 1000
    assert output_error(hidden(values * 1.01), hidden(values)) == pytest.approx(0.01, rel=1e-3)


def test_one_wrong_channel_of_a_large_output_is_seen():
    values = np.ones((8, 256, 1024))
    wrong = values.copy()
    wrong[:, :, 77] = 0
    assert output_error(hidden(wrong), hidden(values)) > TOLERANCE["float32"]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_value_that_is_not_finite_is_a_mismatch(bad):
    values = np.ones(10 * digest.MOST_VALUES)
    values[12345] = bad
    with pytest.raises(Failure, match="NaN or infinity"):
        check_finite(hidden(values))


def test_another_shape_is_a_mismatch():
    with pytest.raises(Failure, match=r"\[2, 3\]"):
        output_error(hidden(np.ones((2, 3))), hidden(np.ones((3, 2))))


def test_generation_may_part_at_a_near_tie_but_nowhere_else():
    reference = generated([0, 1, 3], [[9, 1, 0, 0], [2, 8.00001, 8, 0], [0, 1, 2, 7]])
    near_tie = generated([0, 2, 0], [[9, 1, 0, 0], [2, 8, 8.00001, 0], [5, 1, 1, 1]])
    wrong_choice = generated([1, 1, 3], [[9, 1, 0, 0], [2, 8.00001, 8, 0], [0, 1, 2, 7]])
    wrong_logits = generated([0, 1, 3], [[9, 1, 0, 0], [2, 8.00001, 8, 0], [0, 1, 2, 9]])
    assert output_error(near_tie, reference) < TOLERANCE["float32"]
    assert output_error(wrong_choice, reference) > TOLERANCE["bfloat16"]
    assert output_error(wrong_logits, reference) > TOLERANCE["bfloat16"]


@pytest.mark.parametrize("pad_id", [0, 5, 17])
def test_checked_ids_differ_from_timed_ones_and_neither_holds_padding(pad_id):
    workload = Workload(batch=8, seq_len=64)
    timed, checked, again = (random_ids(workload, 30, pad_id, c).token_ids for c in (0, 1, 0))
    assert (timed != checked).any()
    assert pad_id not in timed and pad_id not in checked
    assert (timed == again).all()


@pytest.mark.parametrize(
    ("config", "longest"),
    [
        ({"model_type": "bert", "max_position_embeddings": 512}, 512),
        ({"model_type": "roberta", "max_position_embeddings": 514, "pad_token_id": 1}, 512),
        ({"model_type": "gpt2", "n_positions": 1024}, 1024),
        ({"model_type": "t5", "n_positions": 512}, None),
        ({"model_type": "xlnet"}, None),
    ],
)
def test_the_longest_input(config, longest):
    assert positions.longest(config) == longest
