"""What has to be known of a checkpoint and an environment before setups can be chosen for them."""

import importlib.util
from collections.abc import Sequence
from time import perf_counter

from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.job import Job
from duelbench.worker.replies import Surveyed
from duelbench.worker.texts import tokenizer_of


def survey(job: Job, packages: Sequence[str]) -> Surveyed:
    """It also downloads the weights, so that no time limit has to cover that."""
    checkpoint = Checkpoint(job)
    head, started = checkpoint.head.kind, perf_counter()
    checkpoint.weight_files()
    download_s = perf_counter() - started
    return {
        "head": head,
        "mask": tokenizer_of(checkpoint).mask_token if head == "masked words" else "",
        "download_s": download_s,
        "missing": [name for name in packages if not importlib.util.find_spec(name)],
    }
