"""Which files of the machine are the user's own: those of the working tree, and of its links."""

import contextlib
import os
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import NamedTuple

from duelbench.worker.usercode.importing import is_library

#: A folder that holds one of these is an environment or a sweep, and has none of the user's files.
_MARKS_OF_FOREIGN_FOLDERS = ("pyvenv.cfg", "conda-meta", "sweep.json")
#: Tools keep their own files in folders whose names end so.
_ENDINGS_OF_TOOLS_FOLDERS = (
    ".git",
    "__pycache__",
    ".egg-info",
    ".dist-info",
    "node_modules",
    "mlruns",
)
#: These variables name folders in which compilers keep what they made of each side's own code.
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
#: A link into one of these leads to the machine's libraries, and not to a build of the tree.
_SYSTEM_FOLDERS = ("/usr", "/lib", "/lib64", "/opt", "/nix")
#: The search for folders and links ends after so many files, since a tree may hold a data set.
_MOST_ENTRIES = 50_000


class _Place(NamedTuple):
    """A file or folder of the user's."""

    real_path: Path
    path_in_tree: Path


class WorkingTree:
    """The user's files, as a commit's worker sees them. Making one searches the tree."""

    def __init__(self, root: Path, checkout: Path, cache_dir: str | None) -> None:
        self._root = root
        self._foreign_paths = _foreign_paths(root, checkout, cache_dir)
        #: The root, and what the tree's links lead to, each with its path within the tree.
        self._roots = {root: Path()}
        #: The folders that hold the user's files, the nearest to the root first.
        self.folders = self._search()

    def path_within(self, file: Path) -> Path | None:
        """Return a file's path within the tree, or None if it is none of the user's files."""
        if is_library(str(file)):
            return None
        for place in (file, *file.parents):
            if place in self._roots:
                return self._roots[place] / file.relative_to(place)
            if self._is_foreign(place):
                break
        return None

    def _is_foreign(self, path: Path) -> bool:
        """Return whether this belongs to an environment or a tool, even if it lies in the tree."""
        if path in self._foreign_paths or path.name.endswith(_ENDINGS_OF_TOOLS_FOLDERS):
            return True
        return any(os.path.exists(path / mark) for mark in _MARKS_OF_FOREIGN_FOLDERS)

    def _search(self) -> list[Path]:
        """Return the folders of the user's files, and make a root of each link's target."""
        folders = []
        waiting = deque([_Place(self._root, Path())])
        entries_seen = 0
        while waiting and entries_seen < _MOST_ENTRIES:
            folder = waiting.popleft()
            folders.append(folder.real_path)
            with contextlib.suppress(OSError), os.scandir(folder.real_path) as entries:
                for entry in entries:
                    entries_seen += 1
                    if entries_seen > _MOST_ENTRIES:
                        break
                    place = self._follow(entry, folder)
                    if place is None:
                        continue
                    if place.real_path.is_dir():
                        waiting.append(place)
                    else:  # a link led to a single file
                        folders.append(place.real_path.parent)
        return folders

    def _follow(self, entry: os.DirEntry[str], folder: _Place) -> _Place | None:
        """Return the further place of the user's to which a subfolder or a link leads, if any."""
        if entry.is_symlink():
            target = Path(os.path.realpath(entry))
            if not self._adds_to_the_tree(target):
                return None
            self._roots[target] = folder.path_in_tree / entry.name
            return _Place(target, self._roots[target])
        if entry.is_dir() and not self._is_foreign(Path(entry)):
            return _Place(Path(entry), folder.path_in_tree / entry.name)
        return None

    def _adds_to_the_tree(self, target: Path) -> bool:
        """Return whether a link leads to more of the user's files, as Bazel's to its builds do."""
        if self._root.is_relative_to(target):
            return False
        if any(target.is_relative_to(folder) for folder in _SYSTEM_FOLDERS):
            return False
        places = (target, *target.parents)
        return not any(place in self._roots or self._is_foreign(place) for place in places)


def _foreign_paths(root: Path, checkout: Path, cache_dir: str | None) -> set[Path]:
    """Return the paths that this process knows to be none of the user's, wherever they lie."""
    folders = [sys.prefix, sys.base_prefix, cache_dir]
    folders += [os.environ.get(name) for name in _CACHE_VARIABLES]
    temporary_folder = tempfile.gettempdir()
    if Path(temporary_folder).resolve().is_relative_to(root):
        folders.append(temporary_folder)
    real_folders = {Path(folder).resolve() for folder in folders if folder}
    # One that holds the whole tree, as a prefix of /usr may, would leave the user no file at all.
    foreign_folders = {folder for folder in real_folders if not root.is_relative_to(folder)}
    return foreign_folders | {checkout.parent, Path(sys.executable).resolve()}
