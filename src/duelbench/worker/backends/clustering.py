"""TensorFlow's auto-clustering: it picks parts of a graph by itself, and has XLA compile them."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator

import tensorflow as tf

from duelbench.worker.backends.tf_profiler import planes_of

_FLAGS = "TF_XLA_FLAGS"
#: TensorFlow compiles a cluster at its first call, and for any further shape at the second.
COMPILE_CALLS = 2


@contextlib.contextmanager
def switched_on() -> Iterator[None]:
    """Switch auto-clustering on. Enter this around TensorFlow's first look at its devices.

    That is when it reads its flags. Without ours it would silently leave the CPU out. A user's own
    flags come later, and win.
    """
    users_flags = os.environ.get(_FLAGS)
    os.environ[_FLAGS] = f"--tf_xla_cpu_global_jit {users_flags or ''}"
    try:
        yield
    finally:
        if users_flags is None:
            del os.environ[_FLAGS]
        else:
            os.environ[_FLAGS] = users_flags
    tf.config.optimizer.set_jit("autoclustering")


def facts_of(call: Callable[[], object], scratch: str) -> dict[str, str]:
    """Return how many clusters ran compiled, from a profile of one call. Raise if none did.

    A cluster that is not compiled runs as plain ops. Each visit counts, since a cluster in a loop
    may be compiled for some of its iterations only.
    """
    kinds = _kinds_of_ops_in(call, scratch)
    reached = kinds["_XlaCompile"]
    ran = kinds["_XlaRun"]
    if not ran:
        cause = "compiled none of its clusters" if reached else "formed no cluster"
        raise RuntimeError(
            f"accelerator=xla_auto, but TensorFlow {cause}; check {_FLAGS}, or use accelerator=xla"
        )
    return {"xla_clusters": f"{ran} of {reached}"}


def _kinds_of_ops_in(call: Callable[[], object], scratch: str) -> Counter[str]:
    """Profile one call, and count the ops that it ran by their kinds."""
    return Counter(
        plane.event_metadata[event.metadata_id].name.rpartition(":")[2]
        for plane in planes_of(call, scratch)
        for line in plane.lines
        for event in line.events
    )
