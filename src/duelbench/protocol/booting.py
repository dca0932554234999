"""The command that starts a part of duelbench under any interpreter."""

import os
from pathlib import Path


def boot_command(
    python: str, module: str, function: str, *arguments: str, direct: bool = True
) -> list[str]:
    """Return the command line of a child that calls one function and cannot outlive its parent.

    The parent is this process if ``direct``, and otherwise whichever process starts the command.
    """
    boot_file = Path(__file__).with_name("boot.py")
    parent_pid = os.getpid() if direct else 0
    return [python, "-u", str(boot_file), str(parent_pid), module, function, *arguments]
