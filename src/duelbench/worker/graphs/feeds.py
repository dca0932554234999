"""From a batch to the arrays that an exported graph takes."""

from collections.abc import Iterable

import numpy as np

from duelbench.worker.batched import Batch, arguments_in


def feed_of(names: Iterable[str], batch: Batch) -> Batch:
    """Return the arrays for a graph with these inputs. An export drops those that it ignores."""
    arrays = dict(arguments_in(batch))
    if "input_ids" in batch:
        ids = batch["input_ids"]
        arrays = {"ids": ids, "token_type_ids": np.zeros_like(ids)} | arrays
    return {name: arrays[name] for name in names}
