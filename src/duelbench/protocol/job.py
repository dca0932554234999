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
    #: For one of several instances, the numbers of the cores that it is held to.
    cores: list[int] = field(default_factory=list, kw_only=True)
    #: The interpreter that converts weights for a worker whose own environment has no PyTorch.
    driver_python: str = field(default=sys.executable, kw_only=True)
    #: Where exported graphs are kept. Without one, they last only as long as ``scratch``.
    cache_dir: str | None = field(default=None, kw_only=True)
    cache_limit: int | None = field(default=None, kw_only=True)
    #: For a module: the root of its repository, or without one, its own folder.
    tree: str | None = field(default=None, kw_only=True)
    #: For a module at a commit: the folder that holds that commit's files.
    checkout: str | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, model: Model, setup: Setup, **resolved: Any) -> "Job":
        """Return the job for a model on a setup. ``resolved`` adds fields, or replaces them."""
        values = {key.name: getattr(model, key.name) for key in fields(Model)}
        values |= {key.name: getattr(setup, key.name) for key in fields(Setup)}
        return cls(**(values | resolved))
