"""Check the folders and interpreters that a config names, before anything is started."""

import json
import os
import re
import shutil
from pathlib import Path

from duelbench.errors import BadInput

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def checkpoint_source(checkpoint: str) -> str:
    """An absolute folder, or else a Hub id."""
    folder = Path(os.path.expanduser(checkpoint))
    if not os.path.exists(folder):
        if _HUB_ID.fullmatch(checkpoint):
            return checkpoint
        raise BadInput(
            f"checkpoint={checkpoint} is neither a folder nor a Hub id. "
            "Give a folder written by save_pretrained, or an id such as org/name."
        )
    try:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        problem = "" if "model_type" in config else "its config.json has no model_type"
    except OSError:
        problem = "it is not a folder with a config.json"
    except (ValueError, TypeError) as error:
        problem = f"its config.json is not plain UTF-8 JSON ({error})"
    if problem:
        raise BadInput(
            f"checkpoint={checkpoint} is no model: {problem}. "
            "Give a folder written by save_pretrained."
        )
    return os.path.abspath(folder)


def interpreter(python: str) -> str:
    """An absolute path. Links are kept, since a virtual environment's python is one."""
    path = os.path.expanduser(python)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise BadInput(
            f"python={python} is no program. Give an environment's interpreter, "
            "such as .venv/bin/python."
        )
    return os.path.abspath(found)
