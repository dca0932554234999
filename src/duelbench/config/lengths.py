"""Tell from a preset alone that a workload will not run."""

import json

from duelbench.cells import Workload
from duelbench.worker import positions


def is_too_long(workload: Workload) -> bool | None:
    """None where the limit is in a checkpoint's config, which only a worker reads."""
    if not (config := json.loads(workload.model.config_json)):
        return None
    longest = positions.longest(config)
    return longest is not None and workload.positions > longest
