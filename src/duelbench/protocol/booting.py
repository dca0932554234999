"""The command that starts a part of duelbench under any interpreter."""

import os
from pathlib import Path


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
