"""What a worker is asked to be, and the command that starts one."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Job:
    """A model, a task and a setup. Shapes arrive later, one at a time."""

    backend: str
    mode: str
    scratch: str
    backend_path: str | None = None
    source: str | None = None
    revision: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    trust_remote_code: bool = False
    weights: str = "random"
    seed: int = 0
    task: str = "forward"
    device: str = "cpu"
    device_index: int = 0
    dtype: str = "float32"
    threads: int = 1
    autograd: bool = False


@dataclass(frozen=True)
class Shape:
    batch: int
    seq_len: int
    new_tokens: int | None = None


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
