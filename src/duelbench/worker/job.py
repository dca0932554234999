"""What a worker is asked to be, and the command that starts one."""

import os
import sys
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from duelbench.keys import Model, Setup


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

    @classmethod
    def of(cls, model: Model, setup: Setup, **resolved: Any) -> "Job":
        values = {key.name: getattr(model, key.name) for key in fields(Model)}
        values |= {key.name: getattr(setup, key.name) for key in fields(Setup)}
        return cls(**values | resolved)


def boot_command(
    python: str, module: str, function: str, *arguments: str, direct: bool = True
) -> list[str]:
    """The command line of a child that calls one function and cannot outlive its parent.

    That is this process if ``direct``, and otherwise whichever starts the command.
    """
    boot = Path(__file__).with_name("boot.py")
    return [
        python,
        "-u",
        str(boot),
        str(os.getpid() if direct else 0),
        module,
        function,
        *arguments,
    ]
