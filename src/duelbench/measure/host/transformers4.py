"""An environment with transformers 4, which borrows all other packages from the one beside it."""

import importlib.metadata
import importlib.util
import os
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence
from pathlib import Path

from duelbench.catalog.transformers4 import ENVIRONMENT_SUFFIX, REQUIREMENT, is_version_4
from duelbench.errors import BadInput, DuelbenchError, StoreError

#: Python runs the lines of this file at each start. It also marks the environment as duelbench's.
_BORROWING_FILE = "duelbench-borrowed.pth"
#: Later releases need transformers 5.
_SENTENCE_TRANSFORMERS = "sentence-transformers<6"


def folder_beside(prefix: str) -> Path:
    """Return where the environment at ``prefix`` has its companion with transformers 4."""
    return Path(prefix + ENVIRONMENT_SUFFIX)


def is_in_own_environment() -> bool:
    """Return whether duelbench's own environment has transformers 4, and so needs no other."""
    installed = importlib.metadata.distributions(name="transformers")
    return any(is_version_4(one.version) for one in installed)


def add(pip_arguments: Sequence[str]) -> Path:
    """Make the companion of this environment, or bring it up to date. Return its folder."""
    folder = folder_beside(sys.prefix)
    is_ours = any(folder.glob(f"lib/*/site-packages/{_BORROWING_FILE}"))
    if os.path.lexists(folder) and not is_ours:
        raise BadInput(f"{folder} exists, and duelbench did not make it. Move it away.")
    try:
        _create(folder)
    except OSError as error:
        raise StoreError.of("write", error.filename or folder, error) from None
    # pip would warn that some borrowed packages want a newer Hub client. No worker needs those.
    pip = [str(folder / "bin" / "python"), "-m", "pip", "install", "--no-warn-conflicts"]
    requirements = [REQUIREMENT]
    if importlib.util.find_spec("sentence_transformers"):
        requirements.append(_SENTENCE_TRANSFORMERS)
    if subprocess.run([*pip, *pip_arguments, *requirements]).returncode:
        raise DuelbenchError(f"pip could not install {REQUIREMENT}. Its own message is above.")
    return folder


def _create(folder: Path) -> None:
    """Make an empty environment that sees this one's packages, after any of its own."""
    own_packages = Path(sysconfig.get_path("purelib", "venv", vars={"base": folder}))
    # This file comes first, so that an interrupted command leaves a folder that is known as ours.
    own_packages.mkdir(parents=True, exist_ok=True)
    lines = [_borrowing_line(packages, folder) for packages in site.getsitepackages()]
    (own_packages / _BORROWING_FILE).write_text("".join(lines))
    can_borrow_pip = importlib.util.find_spec("pip") is not None
    venv.create(folder, symlinks=True, with_pip=not can_borrow_pip)


def _borrowing_line(packages: str, folder: Path) -> str:
    """Return the line that borrows a folder of packages, with its editable installs.

    A path within this environment is relative, so that the pair can be moved together.
    """
    if Path(packages).is_relative_to(sys.prefix):
        packages = os.path.relpath(packages, folder)
    return f"import os, site, sys; site.addsitedir(os.path.join(sys.prefix, {packages!a}))\n"
