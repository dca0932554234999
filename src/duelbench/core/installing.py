"""The command that adds one of duelbench's extras, however duelbench itself was installed."""

import shlex
import sys
from pathlib import Path

from duelbench.version import __version__

#: Where this file lies in a checkout, two folders above the package are the project's own files.
_PROJECT_FILE = Path(__file__).resolve().parents[3] / "pyproject.toml"


def cure_by_installing(extra: str) -> str:
    """Return the words that tell a user how to install an extra into the running environment."""
    if _PROJECT_FILE.exists():
        return f"in duelbench's checkout run: pip install -e '.[{extra}]'"
    # For the very version that is installed, pip reads the extra there, and fetches no duelbench.
    requirement = f"duelbench[{extra}]=={__version__}"
    return f"run: {shlex.join([sys.executable, '-m', 'pip', 'install', requirement])}"
