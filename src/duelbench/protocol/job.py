"""What a worker is asked to be."""

import sys
from dataclasses import dataclass, field, fields
from typing import Any

from duelbench.core.keys import Model, Setup


@dataclass(frozen=True)
class Job(Model, Setup):
    """Every key of a model and of a setup. Inputs arrive later, one set at a time."""

    backend: str
    mode: str
    scratch: str
    weights: str = field(default="random", kw_only=True)
    threads: int = field(default=1, kw_only=True)
    #: Converts weights for a worker whose own environment has no PyTorch.
    driver_python: str = field(default=sys.executable, kw_only=True)
    #: Without one, graphs last as long as ``scratch``.
    cache_dir: str | None = field(default=None, kw_only=True)
    cache_limit: int | None = field(default=None, kw_only=True)
    #: Of a module: the root of its repository, or its own folder; and where its commit lies.
    tree: str | None = field(default=None, kw_only=True)
    checkout: str | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, model: Model, setup: Setup, **resolved: Any) -> "Job":
        values = {key.name: getattr(model, key.name) for key in fields(Model)}
        values |= {key.name: getattr(setup, key.name) for key in fields(Setup)}
        return cls(**values | resolved)
