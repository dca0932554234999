"""Import the user's files from the commit that a job names, and keep the proof.

An editable install, ``PYTHONPATH`` and the code's own changes to ``sys.path`` all lead into the
working tree. So every import is looked at after Python has found it, whichever way that was.
"""

import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from urllib.parse import unquote, urlsplit

from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable

#: Python's own, and duelbench.
_LIBRARIES = (Path(os.__file__).resolve().parent, Path(__file__).resolve().parents[2])


def is_library(path: str) -> bool:
    """An environment may lie inside the repository, and is still none of its code."""
    is_installed = "/site-packages" in path or "/dist-packages" in path
    return is_installed or any(f"{path}/".startswith(f"{home}/") for home in _LIBRARIES)


class _Loader(importlib.machinery.SourceFileLoader):
    """Writes no bytecode, and reads none: that is stale after an edit within the same second."""

    source = b""

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        return compile(self.source, self.path, "exec", dont_inherit=True)


class Sources:
    """The first finder of its process, from when it is made."""

    def __init__(self, job: Job) -> None:
        self._ref, self._tree = job.git_ref, Path(job.tree or str(job.module_dir))
        self._checkout = Path(job.checkout) if job.checkout else None
        self._loaders: dict[str, _Loader] = {}
        self._copies = _copies_from(self._tree) if self._checkout else {}
        #: Files that git ignores, which every commit therefore takes from the working tree.
        self.shared: list[str] = []
        home = self._counterpart(str(job.module_dir))
        if not os.path.isdir(home):
            raise Unavailable(f"{self._side} has no folder {job.module_dir}; correct module_dir")
        os.chdir(home)
        sys.path[:] = [home, os.path.join(home, "src"), *map(self._counterpart, sys.path)]
        sys.meta_path.insert(0, self)

    @property
    def _side(self) -> str:
        return str(self._ref) if self._checkout else "the working tree"

    def _inner(self, path: str) -> tuple[Path, bool] | None:
        """Of the repository's own files: the path within it, and whether it is the commit's."""
        if is_library(path) or is_library(real := os.path.realpath(path)):
            return None
        for root in filter(None, (self._checkout, self._tree)):  # the first may lie in the second
            if Path(real).is_relative_to(root):
                return Path(real).relative_to(root), root is self._checkout
        return None

    def _counterpart(self, path: str) -> str:
        found = self._checkout and self._inner(path)
        return str(self._checkout / found[0]) if self._checkout and found else path

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (one for one in sys.meta_path if one is not self and hasattr(one, "find_spec"))
        spec = next(filter(None, (one.find_spec(name, path, target) for one in others)), None)
        if spec is None or not (spec.has_location and spec.origin):
            return spec
        if not (found := self._inner(spec.origin)):
            self._refuse_copy(name, spec.origin)
            return spec
        file = self._own_file(name, spec.origin, *found)
        if not file.endswith(".py"):
            return spec
        loader = self._loaders[str(found[0])] = _Loader(name, file)
        return importlib.util.spec_from_file_location(name, file, loader=loader)

    def _own_file(self, name: str, origin: str, inner: Path, is_of_commit: bool) -> str:
        if is_of_commit or not self._checkout:
            return origin
        file = self._checkout / inner
        if not file.exists():
            raise ModuleNotFoundError(f"{self._ref} has no {inner}", name=name)
        if inner.suffix != ".py":
            raise Unavailable(
                f"{inner} was compiled from the working tree, so it cannot stand for {self._ref}; "
                "build each version into an environment, and race those with python=OLD,NEW"
            )
        if not file.resolve().is_relative_to(self._checkout):
            self.shared.append(str(inner))
        return str(file)

    def _refuse_copy(self, name: str, origin: str) -> None:
        if (package := self._copies.get(name)) and is_library(origin):
            raise Unavailable(
                f"{name} would come from an installed copy of this repository, and not from "
                f"{self._ref}; install {package} with pip install -e, so that git_ref can apply"
            )

    def facts(self, module: ModuleType) -> dict[str, str]:
        """Raises unless all of the repository's code that is loaded came from the right place."""
        file = getattr(module, "__file__", None) or module.__name__
        found = self._inner(file)
        if self._ref and not found:
            raise Unavailable(
                f"{module.__name__} comes from {file}, outside the repository, so "
                f"git_ref={self._ref} cannot apply to it; set module_dir to the folder that has it"
            )
        self._refuse_strays()
        sources = sorted((name, one.source) for name, one in self._loaders.items() if one.source)
        origin = "working tree" if found else "installed"
        facts = {"module_file": str(found[0]) if found else file}
        facts["module_origin"] = "commit" if self._checkout else origin
        digest = hashlib.sha256(repr(sources).encode()).hexdigest()[:16]
        return facts | ({"module_digest": digest} if sources else {})

    def _refuse_strays(self) -> None:
        """Code that was loaded by its path, or as Python started, has passed no finder."""
        for module in list(sys.modules.values()) if self._checkout else ():
            file = object.__getattribute__(module, "__dict__").get("__file__") if module else None
            found = isinstance(file, str) and os.path.isabs(file) and self._inner(file)
            if found and not found[1] and str(found[0]) not in self.shared:
                raise Unavailable(
                    f"{found[0]} was loaded from the working tree, and not from {self._ref}; "
                    "import it by name, or by a path relative to __file__"
                )

    def shown(self, text: str) -> str:
        """With a commit's files named as git names them, since their folder will be gone."""
        return text.replace(f"{self._checkout}/", f"{self._ref}:") if self._checkout else text


def installed_from(tree: Path) -> Iterator[tuple[importlib.metadata.Distribution, bool]]:
    """Yield the packages that were installed from this repository, and whether each is editable."""
    for installed in importlib.metadata.distributions():
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        source = Path(unquote(urlsplit(origin.get("url", "")).path))
        is_built_here = "dir_info" in origin or source.parent.name == "dist"
        if is_built_here and source.is_relative_to(tree):
            yield installed, bool(origin.get("dir_info", {}).get("editable"))


def _copies_from(tree: Path) -> dict[str, str]:
    """The top-level modules that pip copied from this repository, each with its package."""
    return {
        file.parts[0].partition(".")[0]: installed.name
        for installed, is_editable in installed_from(tree)
        if not is_editable
        for file in installed.files or ()
    }
