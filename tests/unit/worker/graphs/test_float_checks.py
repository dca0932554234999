"""What a float graph has to show before it is quantised or timed."""

import numpy as np
import pytest

from duelbench.protocol.job import Job
from duelbench.worker.graphs import precision
from duelbench.worker.graphs.probe import check_probe


@pytest.mark.parametrize("found", [np.ones(3) * 1.01, np.ones(2), np.full(3, np.nan)])
def test_a_float_graph_that_is_a_little_wrong_is_not_quantised(found):
    check_probe({"logits": np.ones(3) * 1.0001}, {"logits": np.ones(3)})
    with pytest.raises(RuntimeError, match="not quantised"):
        check_probe({"logits": found}, {"logits": np.ones(3)})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("module", [None, "net:build"])
def test_an_engine_may_show_no_product_only_for_a_module_in_float32(module, dtype):
    job = Job(backend="", mode="graph", scratch="", module=module, dtype=dtype)
    assert precision.lacks([], job) == ((module, dtype) != ("net:build", "float32"))
    assert precision.lacks([precision.Product("MatMul", "float16", 1)], job)
    assert not precision.lacks([precision.Product("MatMul", dtype, 1)], job)
