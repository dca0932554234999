"""Measure the most that this processor can do: in matrix products, and in reading weights.

Libraries differ by a factor of two on some processors, so each one at hand gets a try.
"""

import math
from collections.abc import Callable, Iterator
from time import perf_counter

import numpy as np
import torch

#: The rows, the inner length and the columns of a product that keeps all cores busy.
_LARGE = (1024, 1024, 2048)
#: A dtype that the processor lacks is hundreds of times as slow, which a small product shows.
_SMALL = (128, 256, 256)
_HOPELESS_GFLOPS = 5
#: Each library is timed for this long, and for at least so many calls. The quickest counts.
_SECONDS = 0.15
_FEWEST_CALLS = 3
_WEIGHTS_IN_A_ROW = 1024

Work = Callable[[], object]


def peak_gflops(dtype: str, threads: int) -> float:
    """Return the billions of operations a second of the best matrix product in that dtype."""
    torch.set_num_threads(1)  # on a busy machine, threads may wait for each other for many ms
    on_one_core = _best_gflops(dtype, _SMALL, seconds=0)
    if on_one_core < _HOPELESS_GFLOPS:
        return on_one_core * threads
    torch.set_num_threads(threads)
    return _best_gflops(dtype, _LARGE, _SECONDS)


def bandwidth_gb_per_s(size_bytes: int, threads: int) -> float:
    """Return how fast so many bytes are read again and again, from caches if they fit there."""
    torch.set_num_threads(threads)
    weights = torch.ones(math.ceil(size_bytes / 4 / _WEIGHTS_IN_A_ROW), _WEIGHTS_IN_A_ROW)
    vector = torch.ones(_WEIGHTS_IN_A_ROW)
    readers: list[Work] = [weights.sum, weights.max, lambda: weights @ vector]
    quickest_s = min(_quickest_s(reader, _SECONDS / 2) for reader in readers)
    return int(weights.nbytes) / quickest_s / 1e9


def _best_gflops(dtype: str, shape: tuple[int, int, int], seconds: float) -> float:
    quickest_s = min(_quickest_s(product, seconds) for product in _products(dtype, *shape))
    return 2 * math.prod(shape) / quickest_s / 1e9


def _products(dtype: str, rows: int, inner: int, columns: int) -> Iterator[Work]:
    """Yield one product of that shape for each library that has the dtype."""
    if dtype == "int8":
        yield _int8_product(rows, inner, columns)
        return
    inputs = torch.rand(rows, inner).to(getattr(torch, dtype))
    weights = torch.rand(columns, inner).to(inputs.dtype)
    yield lambda: torch.nn.functional.linear(inputs, weights)  # MKL in float32, else oneDNN
    if dtype != "float32":
        return
    if torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(weights, rows)
        yield lambda: torch.ops.mkldnn._linear_pointwise(inputs, packed, None, "none", [], "")
    else:
        yield lambda: np.matmul(inputs.numpy(), weights.numpy().T)


def _int8_product(rows: int, inner: int, columns: int) -> Work:
    """Return oneDNN's product, with its weights packed beforehand as an engine has them."""
    inputs = torch.randint(0, 128, (rows, inner), dtype=torch.uint8)
    weights = torch.randint(-64, 64, (columns, inner), dtype=torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(weights, [rows, inner])
    scales, zeros = torch.ones(columns), torch.zeros(columns, dtype=torch.int64)
    return lambda: torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, 0, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


def _quickest_s(work: Work, seconds: float) -> float:
    times_s: list[float] = []
    while len(times_s) < _FEWEST_CALLS or sum(times_s) < seconds:
        started_s = perf_counter()
        work()
        times_s.append(perf_counter() - started_s)
    return min(times_s)
