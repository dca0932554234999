"""Inputs on their way to a worker."""

import numpy as np

from duelbench.core.inputs import Inputs


def test_any_named_arrays_reach_a_worker_as_they_were(tmp_path):
    batches = tuple(
        {"pixel_values": np.full((n, 3), 0.5, "f2"), "a/b": np.arange(n)} for n in (2, 1)
    )
    Inputs(batches, items=3).save(tmp_path / "inputs.npz")
    found = Inputs.load(tmp_path / "inputs.npz")
    assert (found.items, found.new_tokens, found.token_ids) == (3, None, None)
    np.testing.assert_equal(found.batches, batches)
    assert found.batches[1]["pixel_values"].dtype == np.float16
