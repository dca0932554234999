"""What has to be known of a checkpoint and an environment before setups can be chosen for them."""

import importlib.metadata
import importlib.util
from collections.abc import Sequence
from time import perf_counter

from duelbench.catalog.heads import Pairs
from duelbench.protocol.job import Job
from duelbench.protocol.replies import Surveyed
from duelbench.worker.checkpoint import Checkpoint


def survey(job: Job, packages: Sequence[str]) -> Surveyed:
    """Return the checkpoint's head, which of these packages are missing, and what is installed.

    Download the weights too, so that no time limit has to cover that.
    """
    checkpoint = Checkpoint(job)
    head = checkpoint.head
    started_s = perf_counter()
    checkpoint.weight_files()
    download_s = perf_counter() - started_s
    return {
        "head": head.kind.name,
        "model_type": checkpoint.model_type,
        "needs_pairs": head.kind.pairs is Pairs.REQUIRED or head.is_cross_encoder,
        "download_s": download_s,
        "missing": [name for name in packages if not importlib.util.find_spec(name)],
        "versions": {one.name: one.version for one in importlib.metadata.distributions()},
    }
