"""Hashes of all that a tune's findings rest on. Findings are used again only where those match."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from duelbench.core.cells import Cell
from duelbench.core.names import hashed
from duelbench.measure.checks.checkpoint_digests import digests_of
from duelbench.measure.host import machine
from duelbench.measure.workers.environment import facts_of, threads_of
from duelbench.protocol.replies import Surveyed

#: The weights, the tokeniser and the rows.
MODEL = "model"
#: The hardware, the variables, and the versions of all installed code.
EQUIPMENT = "equipment"


def identity_of(
    plain: Cell, facts: Mapping[str, str], surveys: Sequence[Surveyed]
) -> dict[str, str]:
    """Return both hashes by their names. ``facts`` are the tags of plain PyTorch's worker."""
    tags = machine.facts() | facts_of(plain.setup) | dict(facts)
    hardware = {name: value for name, value in tags.items() if name.startswith("hardware.")}
    versions = [survey["versions"] for survey in surveys]
    return {
        MODEL: hashed(plain.workload.id, facts.get("model_commit"), digests_of(plain.workload)),
        EQUIPMENT: hashed(
            hardware,
            tags.get("variables"),
            plain.setup.id,
            threads_of(plain.setup),
            versions,
            _digest_of_own_code(),
        ),
    }


def _digest_of_own_code() -> str:
    """Return a hash of duelbench's source, since a checkout changes without a new version."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()
