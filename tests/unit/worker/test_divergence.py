"""A sketch of the reference's scores gives the divergence of the whole vocabulary."""

import numpy as np
import pytest
from scipy import special

from duelbench.worker.divergence import divergence_from, sketch_of


def scores(spread, vocab_size=5000, steps=300):
    return np.random.default_rng(0).normal(0, spread, (steps, vocab_size)).astype(np.float32)


def exact(reference, other):
    return special.rel_entr(
        *(special.softmax(x.astype(float), -1) for x in (reference, other))
    ).sum()


@pytest.mark.parametrize(("spread", "noise"), [(6, 0.1), (6, 1), (3, 0.3), (1, 1), (1, 0.01)])
def test_it_is_near_the_exact_one_however_much_lies_in_the_unlikely_tokens(spread, noise):
    reference = scores(spread)
    other = reference + np.random.default_rng(1).normal(0, noise, reference.shape).astype("f")
    found = divergence_from(sketch_of(reference), other)
    assert found == pytest.approx(exact(reference, other), rel=0.1)


@pytest.mark.parametrize("vocab_size", [3, 48, 49, 5000])
def test_the_same_scores_do_not_diverge_even_if_shifted_or_ruled_out(vocab_size):
    reference = scores(3, vocab_size, steps=4)
    reference[:, 0] = -np.inf
    assert abs(divergence_from(sketch_of(reference), reference + 7)) < 1e-4


def test_a_likely_token_that_a_setup_rules_out_is_very_wrong_but_a_number():
    reference = scores(3, steps=1)
    other = np.where(reference == reference.max(), -np.inf, reference)
    assert 100 < divergence_from(sketch_of(reference), other) < np.inf


def test_its_size_does_not_grow_with_the_vocabulary():
    assert len(sketch_of(scores(3, 100, 2))) == len(sketch_of(scores(3, 200_000, 2))) < 2500
