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
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable

_STANDARD_LIBRARY_FOLDER = Path(os.__file__).resolve().parent
_DUELBENCH_FOLDER = Path(__file__).resolve().parents[2]


def is_library(path: str) -> bool:
    """Return whether a path belongs to an installed package, to Python or to duelbench.

    An environment may lie inside the repository, and is still none of its code.
    """
    if "/site-packages" in path or "/dist-packages" in path:
        return True
    return f"{path}/".startswith((f"{_STANDARD_LIBRARY_FOLDER}/", f"{_DUELBENCH_FOLDER}/"))


class _Loader(importlib.machinery.SourceFileLoader):
    """Compiles a file afresh, and keeps its source for the digest.

    It neither writes nor reads bytecode, which is stale after an edit within the same second.
    """

    source = b""

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        return compile(self.source, self.path, "exec", dont_inherit=True)


class _RepositoryFile(NamedTuple):
    """A file or folder of the user's repository."""

    path: Path  # within the repository
    is_in_checkout: bool  # of the commit; otherwise it is in the working tree


class Sources:
    """Finds the user's modules. Making one puts it first among the process's finders.

    A job with a ``checkout`` gets that commit's files, and any other those of the working tree.
    """

    def __init__(self, job: Job) -> None:
        self._ref = job.git_ref
        self._tree = Path(job.tree or str(job.module_dir))
        self._checkout = Path(job.checkout) if job.checkout else None
        self._loaders: dict[str, _Loader] = {}  # by their files' paths within the repository
        self._installed_copies = _modules_copied_from(self._tree) if self._checkout else {}
        #: Files that git ignores, which every commit therefore takes from the working tree.
        self._shared: set[Path] = set()
        module_dir = self._in_checkout(str(job.module_dir))
        if not os.path.isdir(module_dir):
            side = self._ref if self._checkout else "the working tree"
            raise Unavailable(f"{side} has no folder {job.module_dir}; correct module_dir")
        os.chdir(module_dir)
        search_path = [self._in_checkout(folder) for folder in sys.path]
        sys.path[:] = [module_dir, os.path.join(module_dir, "src"), *search_path]
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a module as Python would, but take a file of the repository from the right side."""
        spec = self._spec_from_other_finders(name, path, target)
        if spec is None or not (spec.has_location and spec.origin):
            return spec
        located = self._locate(spec.origin)
        if not located:
            self._refuse_installed_copy(name, spec.origin)
            return spec
        file = spec.origin
        if self._checkout and not located.is_in_checkout:
            file = self._commits_version_of(located.path, name)
        if not file.endswith(".py"):
            return spec
        loader = _Loader(name, file)
        self._loaders[str(located.path)] = loader
        return importlib.util.spec_from_file_location(name, file, loader=loader)

    def facts(self, module: ModuleType) -> dict[str, str]:
        """Return the tags that say where the module came from.

        Raise ``Unavailable`` unless all of the repository's loaded code came from the right side.
        """
        file = getattr(module, "__file__", None) or module.__name__
        located = self._locate(file)
        if self._ref and not located:
            raise Unavailable(
                f"{module.__name__} comes from {file}, outside the repository, so "
                f"git_ref={self._ref} cannot apply to it; set module_dir to the folder that has it"
            )
        if self._checkout:
            self._refuse_modules_of_the_working_tree()
            origin = "commit"
        else:
            origin = "working tree" if located else "installed"
        facts = {"module_file": str(located.path) if located else file, "module_origin": origin}
        sources = [(path, loader.source) for path, loader in self._loaders.items() if loader.source]
        if sources:
            facts["module_digest"] = hashlib.sha256(repr(sorted(sources)).encode()).hexdigest()[:16]
        return facts

    def with_git_names(self, text: str) -> str:
        """Name a commit's files in the text as git does, since their folder will be gone."""
        return text.replace(f"{self._checkout}/", f"{self._ref}:") if self._checkout else text

    def _spec_from_other_finders(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            if spec := finder.find_spec(name, path, target):
                return spec
        return None

    def _locate(self, path: str) -> _RepositoryFile | None:
        """Return where a path lies in the repository, or None if it is none of the user's."""
        if is_library(path):
            return None
        real_path = Path(os.path.realpath(path))
        if is_library(str(real_path)):
            return None
        # The checkout comes first, since it may lie within the working tree.
        if self._checkout and real_path.is_relative_to(self._checkout):
            return _RepositoryFile(real_path.relative_to(self._checkout), is_in_checkout=True)
        if real_path.is_relative_to(self._tree):
            return _RepositoryFile(real_path.relative_to(self._tree), is_in_checkout=False)
        return None

    def _in_checkout(self, folder: str) -> str:
        """Return the commit's version of a folder of the repository. Any other stays as it is."""
        if not self._checkout:
            return folder
        located = self._locate(folder)
        return str(self._checkout / located.path) if located else folder

    def _commits_version_of(self, path: Path, module_name: str) -> str:
        """Return the file to import in place of one that Python found in the working tree."""
        assert self._checkout
        file = self._checkout / path
        if not file.exists():
            raise ModuleNotFoundError(f"{self._ref} has no {path}", name=module_name)
        if path.suffix != ".py":
            raise Unavailable(
                f"{path} was compiled from the working tree, so it cannot stand for {self._ref}; "
                "build each version into an environment, and race those with python=OLD,NEW"
            )
        is_link_to_the_tree = not file.resolve().is_relative_to(self._checkout)
        if is_link_to_the_tree:
            self._shared.add(path)
        return str(file)

    def _refuse_installed_copy(self, name: str, origin: str) -> None:
        package = self._installed_copies.get(name)
        if package and is_library(origin):
            raise Unavailable(
                f"{name} would come from an installed copy of this repository, and not from "
                f"{self._ref}; install {package} with pip install -e, so that git_ref can apply"
            )

    def _refuse_modules_of_the_working_tree(self) -> None:
        """Check every loaded module. One loaded by its path, or at start-up, passed no finder."""
        for module in list(sys.modules.values()):
            file = _file_of(module)
            located = self._locate(file) if file else None
            if located and not located.is_in_checkout and located.path not in self._shared:
                raise Unavailable(
                    f"{located.path} was loaded from the working tree, and not from {self._ref}; "
                    "import it by name, or by a path relative to __file__"
                )


def _file_of(module: ModuleType | None) -> str | None:
    """Return a module's absolute path, if it has one, without making a lazy module load."""
    if not module:
        return None
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) and os.path.isabs(file) else None


def installed_from(tree: Path) -> Iterator[tuple[importlib.metadata.Distribution, bool]]:
    """Yield the packages that were installed from this repository, and whether each is editable."""
    for package in importlib.metadata.distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        source = Path(unquote(urlsplit(origin.get("url", "")).path))
        # It was installed from a folder, or from a wheel that was built into ``dist``.
        is_built_locally = "dir_info" in origin or source.parent.name == "dist"
        if is_built_locally and source.is_relative_to(tree):
            yield package, bool(origin.get("dir_info", {}).get("editable"))


def _modules_copied_from(tree: Path) -> dict[str, str]:
    """Return the top-level modules that pip copied from this repository, each with its package."""
    packages_by_module = {}
    for package, is_editable in installed_from(tree):
        if is_editable:
            continue
        for file in package.files or ():
            top_level_module = file.parts[0].partition(".")[0]
            packages_by_module[top_level_module] = package.name
    return packages_by_module
