"""Check the folders and interpreters that a config names, before anything is started."""

import functools
import json
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from duelbench.config import data_keys, module_keys, schema
from duelbench.config.presets import Presets
from duelbench.core.checkpoint_diagnosis import is_lfs_pointer, what_it_holds
from duelbench.core.declare import Flat
from duelbench.core.parsers import ALIASES
from duelbench.errors import BadInput, nearest

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


class LocatedConfig(NamedTuple):
    """A config whose paths are absolute, and have been checked."""

    flat: Flat
    #: The number of its ``python`` among those that are swept, from 0.
    interpreter: int


class Locator:
    """Makes a config's folders and interpreters absolute, looking at each only once."""

    def __init__(self, presets: Presets) -> None:
        self._presets = presets
        self._source = functools.cache(_checkpoint_source)
        self._data = functools.cache(data_keys.located)
        self._module_dir = functools.cache(module_keys.located)
        self._interpreter = functools.cache(interpreter)
        self._backend_folder = functools.cache(presets.backend_folder)
        #: Each value of ``python`` that has been met, with its number.
        self._interpreter_numbers: dict[str | None, int] = {}

    def located(self, flat: Flat) -> LocatedConfig:
        """Return a copy of the config with absolute paths, and with its data's digest."""
        flat = dict(flat)
        if flat["checkpoint"]:
            flat["model.source"] = self._source(flat["checkpoint"])
        if flat["module"]:
            flat["module_dir"] = self._module_dir(flat["module_dir"])
        if flat["data"]:
            data = self._data(flat["data"])
            flat["data"] = data.path
            # A digest that is given stays, so that reading refuses data that has another.
            flat["data_digest"] = flat["data_digest"] or data.digest
        if not flat["framework.path"] and "framework._target_" in flat:
            flat["framework.path"] = self._backend_folder(flat["framework._target_"])

        swept_python = self._interpreter(flat["python"]) if flat["python"] else None
        frameworks_python = self._python_for_framework(flat)
        if swept_python or not frameworks_python:
            flat["python"] = swept_python
        else:
            flat["python"] = self._interpreter(frameworks_python)
        number = self._interpreter_numbers.setdefault(swept_python, len(self._interpreter_numbers))
        return LocatedConfig(flat, number)

    def _python_for_framework(self, flat: Flat) -> str | None:
        """Return what ``interpreters.*`` names for the config's framework, and check its names."""
        chosen = None
        for name, python in flat["interpreters"].items():
            framework = ALIASES.get(name.lower(), name)
            known = self._presets.names_in("framework")
            if framework == flat.get("framework.name"):
                chosen = schema.parse("python", python)
            elif framework not in known:
                raise BadInput(f"interpreters.{name}: no such framework. {nearest(name, known)}")
        return chosen


def _checkpoint_source(checkpoint: str) -> str:
    """Return the absolute path of a checkpoint's folder, or else its Hub id."""
    folder = Path(os.path.expanduser(checkpoint))
    if not os.path.exists(folder):
        if _HUB_ID.fullmatch(checkpoint):
            return checkpoint
        raise BadInput(
            f"checkpoint={checkpoint} is neither a folder nor a Hub id. "
            "Give a folder written by save_pretrained, or an id such as org/name."
        )
    problem = _why_no_model(checkpoint, folder)
    if problem:
        raise BadInput(
            f"checkpoint={checkpoint} is no model: {problem}. "
            "Give a folder written by save_pretrained."
        )
    return os.path.abspath(folder)


def _why_no_model(checkpoint: str, folder: Path) -> str | None:
    """Return why the folder has no model's config, or None if it has one."""
    try:
        _refuse_known_mistakes(checkpoint, folder)
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        if "model_type" in config or "pretrained_cfg" in config:  # The second is timm's.
            return None
        return "its config.json has no model_type"
    except PermissionError as error:
        return f"{error.filename} may not be read"
    except OSError:
        return "it is not a folder with a config.json"
    except (ValueError, TypeError) as error:
        return f"its config.json is not plain UTF-8 JSON ({error})"


def _refuse_known_mistakes(checkpoint: str, folder: Path) -> None:
    """Refuse what people take for a checkpoint, each with a cure of its own."""
    config_file = folder / "config.json"
    if not config_file.exists():
        diagnosis = what_it_holds(_names_in(folder))
        if diagnosis:
            raise BadInput(f"checkpoint={checkpoint} {diagnosis}.")
    if is_lfs_pointer(config_file):
        raise BadInput(f"checkpoint={checkpoint} holds Git LFS pointers. Run: git lfs pull")


def _names_in(folder: Path) -> list[str]:
    """Return the names in a folder and its subfolders' configs, or a single file's own name."""
    if folder.is_file():
        return [folder.name]
    paths = (*folder.iterdir(), *folder.glob("*/config.json"))
    return [str(path.relative_to(folder)) for path in paths]


def interpreter(python: str) -> str:
    """Return the absolute path of a Python, given its path, its name or its environment's folder.

    Links are kept, since a virtual environment's python is one.
    """
    path = os.path.expanduser(python)
    if os.path.isdir(path):
        path = os.path.join(path, "bin", "python")
    program = shutil.which(path)
    if program is None:
        raise BadInput(
            f"python={python} is no program. Give an environment's interpreter, "
            "such as .venv/bin/python."
        )
    return os.path.abspath(program)
