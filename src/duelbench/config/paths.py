"""Check the folders and interpreters that a config names, before anything is started."""

import functools
import json
import os
import re
import shutil
from pathlib import Path

from duelbench.config import data_keys, module_keys, schema
from duelbench.config.presets import Presets
from duelbench.core.checkpoint_diagnosis import is_lfs_pointer, what_it_holds
from duelbench.core.declare import Flat
from duelbench.core.parsers import ALIASES
from duelbench.errors import BadInput, nearest

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


class Locator:
    """Makes a config's folders and interpreters absolute, looking at each only once."""

    def __init__(self, presets: Presets) -> None:
        self._presets = presets
        self._source = functools.cache(checkpoint_source)
        self._data = functools.cache(data_keys.located)
        self._module_dir = functools.cache(module_keys.located)
        self._interpreter = functools.cache(interpreter)
        self._backend_folder = functools.cache(presets.backend_folder)
        self._swept: dict[str | None, int] = {}

    def located(self, flat: Flat) -> tuple[Flat, int]:
        """Also the number of its interpreter."""
        flat = dict(flat)
        if flat["checkpoint"]:
            flat["model.source"] = self._source(flat["checkpoint"])
        if flat["module"]:
            flat["module_dir"] = self._module_dir(flat["module_dir"])
        if flat["data"]:
            flat["data"], digest = self._data(flat["data"])
            flat["data_digest"] = flat["data_digest"] or digest  # one that is given must hold
        if not flat["framework.path"] and "framework._target_" in flat:
            flat["framework.path"] = self._backend_folder(flat["framework._target_"])
        swept = flat["python"] and self._interpreter(flat["python"])
        own = None
        for name, python in flat["interpreters"].items():
            framework, known = ALIASES.get(name.lower(), name), self._presets.options("framework")
            if framework == flat.get("framework.name"):
                own = schema.parse("python", python)
            elif framework not in known:
                raise BadInput(f"interpreters.{name}: no such framework. {nearest(name, known)}")
        flat["python"] = swept or (own and self._interpreter(own))
        return flat, self._swept.setdefault(swept, len(self._swept))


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
        if not (folder / "config.json").exists():
            names = [folder.name] if folder.is_file() else _names_in(folder)
            if holds := what_it_holds(names):
                raise BadInput(f"checkpoint={checkpoint} {holds}.")
        if is_lfs_pointer(folder / "config.json"):
            raise BadInput(f"checkpoint={checkpoint} holds Git LFS pointers. Run: git lfs pull")
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        has_type = "model_type" in config or "pretrained_cfg" in config  # the second is timm's
        problem = "" if has_type else "its config.json has no model_type"
    except PermissionError as error:
        problem = f"{error.filename} may not be read"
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


def _names_in(folder: Path) -> list[str]:
    paths = (*folder.iterdir(), *folder.glob("*/config.json"))
    return [str(path.relative_to(folder)) for path in paths]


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
