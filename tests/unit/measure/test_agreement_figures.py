"""The figures of agreement, for each kind of head."""

import numpy as np
import pytest

from duelbench.data import rows
from duelbench.measure.checks import agreement
from duelbench.measure.workers.process import Failure


def numbered(labels):
    return [rows.Row(number, (), label, 0) for number, label in enumerate(labels, 1)]


def test_a_share_has_its_exact_interval_and_names_the_rows_that_differ():
    found = agreement.agreement_of("classifier", numbered("a" * 10), [0] * 8 + [1] * 2, [0] * 10)
    ends = found["agreement_low"], found["agreement"], found["agreement_high"]
    assert ends == pytest.approx((0.4439, 0.8, 0.9748), abs=1e-4)
    assert found["differing_rows"] == "9, 10"


def test_many_positions_in_few_rows_prove_no_more_than_the_rows():
    ours, theirs = ([[7] * 500 for _ in range(10)] for _ in range(2))
    found = agreement.agreement_of("masked words", numbered("a" * 10), ours, theirs)
    assert (found["agreement"], found["agreement_low"]) == pytest.approx((1, 0.025**0.1))


def test_few_rows_in_the_same_order_do_not_prove_that_all_are():
    found = agreement.agreement_of("scorer", numbered("a" * 10), [*range(10)], [*range(1, 11)])
    assert (found["agreement"], found["agreement_low"]) == pytest.approx((1, 0.025**0.1))


def test_entities_get_their_f1_and_none_at_all_get_no_figure():
    ours, theirs = [[[1, 2, "A"]], [[1, 1, "B"]]], [[[1, 2, "A"], [4, 4, "A"]], [[1, 1, "A"]]]
    two = numbered("ab")
    assert agreement.agreement_of("token classifier", two, ours, theirs)["agreement"] == 0.4
    assert "agreement" not in agreement.agreement_of("token classifier", two, [[], []], [[], []])


def test_turned_embeddings_keep_their_neighbours_and_shuffled_ones_do_not():
    vectors, many = np.random.default_rng(0).normal(size=(200, 8)), numbered("a" * 200)
    turned, shuffled = (
        agreement.agreement_of("embedder", many, ours, vectors)
        for ours in (-vectors, vectors[::-1])
    )
    assert (turned["agreement"], turned["neighbour_overlap"]) == pytest.approx((-1, 1))
    assert shuffled["neighbour_overlap"] < 0.1


def test_labels_are_names_or_numbers_but_never_a_mixture():
    assert agreement.classes_of(numbered(["Yes", "no"]), "classifier", ["NO", "YES"]) == [1, 0]
    assert agreement.classes_of(numbered(["1.0", "0"]), "classifier", ["NO", "YES"]) == [1, 0]
    assert agreement.classes_of(numbered("21"), "classifier", ["1", "2"]) == [1, 0]
    for labels, head in (("10", "classifier"), ("1x", "classifier"), ("12", "embedder")):
        with pytest.raises(Failure):
            agreement.classes_of(numbered(labels), head, ["1", "2"])
