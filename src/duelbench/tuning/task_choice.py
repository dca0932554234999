"""Tell from a checkpoint's files whether its users generate with it, without loading it."""

import sys

from duelbench.catalog.heads import EMBEDDER
from duelbench.config.planning import Planned
from duelbench.protocol.saved_config import saved_config, saved_json, variables_for

#: A decoder with the head that writes is saved from a class that ends so.
_ENDINGS_OF_A_GENERATOR = ("ForCausalLM", "GPT2LMHeadModel")


def is_of_a_generator(planned: Planned) -> bool:
    """Return whether the plan's checkpoint was saved to write texts.

    An embedder may have been saved from the same class, and has one more file.
    """
    cell = planned.plan.cells[0]
    workload, setup = cell.workload, cell.setup
    if not workload.source:
        return False
    variables = variables_for(setup.env, planned.secrets)
    address = (workload.source, workload.revision, setup.python or sys.executable, variables)
    classes = (saved_config(*address) or {}).get("architectures") or ()
    if not any(str(name).endswith(_ENDINGS_OF_A_GENERATOR) for name in classes):
        return False
    assert EMBEDDER.saved_as and EMBEDDER.saved_as.file
    return saved_json(EMBEDDER.saved_as.file, *address) is None
