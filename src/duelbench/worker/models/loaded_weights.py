"""Judge the weights that loading a checkpoint missed or left unused, in any framework."""

import re
from collections.abc import Iterable

from duelbench.catalog.heads import HeadKind
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable

#: Many checkpoints lack the pooler, since their head does not use it.
_POOLER = re.compile(r"(^|\.)pooler\.")
#: wav2vec 2.0 puts this weight in the place of masked frames, in training only.
_NEVER_READ = re.compile(r"masked_spec_embed$")
#: Constants that old checkpoints stored beside the weights. Leaving them unused drops no head.
_STORED_CONSTANT = re.compile(
    r"\.attn\.(masked_)?bias$|position_ids$|inv_freq$|embed_tokens\.weight$|num_batches_tracked$"
)


def notes_on(
    job: Job, head_kind: HeadKind | None, missing: Iterable[str], unused: Iterable[str]
) -> list[str]:
    """Return what to tell the user, given the names of the missing and the unused weights.

    ``head_kind`` is the checkpoint's own head, if the task runs that. Raise ``Unavailable`` rather
    than leave a layer random that the task reads.
    """
    missing = sorted(name for name in missing if not _NEVER_READ.search(name))
    needed = [name for name in missing if not _POOLER.search(name)]
    if needed:
        raise Unavailable(
            f"{job.source} lacks {len(needed)} weights that task={job.task} needs, "
            f"such as {needed[0]}; use a checkpoint that has them, or weights=random"
        )
    lacks_pooler = bool(missing)
    if head_kind is not None:
        if lacks_pooler and head_kind.needs_pooler:
            raise Unavailable(f"{job.source} lacks {missing[0]}, which its head needs")
        return []  # an unused weight is then no dropped head, but at most a pooler

    notes = []
    if lacks_pooler:
        notes.append(f"{job.source} has no pooler, so it got seeded weights")
    dropped_layers = {_layer_of(name) for name in unused if not _STORED_CONSTANT.search(name)}
    if dropped_layers:
        notes.append(f"{job.source}: head dropped ({', '.join(sorted(dropped_layers))})")
    return notes


def _layer_of(weight_name: str) -> str:
    """Return a weight's layer to two levels: "cls.predictions" for all weights below that."""
    layers = weight_name.split(".")[:-1]
    return ".".join(layers[:2]) or weight_name
