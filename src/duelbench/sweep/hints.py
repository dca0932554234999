"""The commands that a sweep prints for the user to run next."""

import shlex
import shutil
import sys
from pathlib import Path

from duelbench.config import stored
from duelbench.core.secrecy import without_password
from duelbench.errors import BadInput
from duelbench.store.address import default_uri
from duelbench.store.folder.finding import store_of
from duelbench.store.folder.sweep_folder import Sweep
from duelbench.sweep.runner import near


def ui_command(sweep: Sweep, uri: str) -> str:
    """Return the command that shows the sweep's runs in the store ``uri``.

    It names the store only if that is not the one that the sweep began with.
    """
    command = [*_program(), "ui", near(sweep.folder)]
    address = without_password(uri)
    if address != (store_of(sweep) or default_uri()):
        command.append(f"mlflow.tracking_uri={address}")
    return shlex.join(command)


def resume_command(sweep: Sweep) -> str:
    """Return the command that resumes the sweep, with ``--trust`` if it will need that."""
    command = [*_program(), "resume", near(sweep.folder)]
    try:
        stored.require_consent(sweep.plan.cells, also=sweep.launcher().choices_of_code())
    except BadInput:
        command.append("--trust")
    return shlex.join(command)


def _program() -> list[str]:
    """Return the words that start this program, also where its environment is not activated."""
    python = Path(sys.executable)
    script = python.with_name("duelbench")
    if shutil.which("duelbench") == str(script):
        return ["duelbench"]
    if Path(sys.argv[0]).name == "run.py":
        return [near(python), sys.argv[0]]
    if script.exists():
        return [near(script)]
    return [near(python), "-m", "duelbench"]
