"""What a commit's worker takes from the working tree, apart from the Python that it imports.

No commit holds weights that git does not track, so those are shared, and named. But machine code
from the working tree is the new side's, and with it a change would race itself.
"""

import contextlib
import filecmp
import os
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable
from duelbench.worker.usercode import opened_files
from duelbench.worker.usercode.importing import installed_from, is_library

#: A folder with one of these is an environment or a sweep, and holds none of the user's files.
_MARKS_OF_OTHERS = ("pyvenv.cfg", "conda-meta", "sweep.json")
_BOOKKEEPING = (".git", "__pycache__", ".egg-info", ".dist-info", "node_modules", "mlruns")
#: They name folders in which compilers keep what they made of each side's own code.
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
#: A link into one of these leads to the machine's libraries, and not to a build of the tree.
_SYSTEM = ("/usr", "/lib", "/lib64", "/opt", "/nix")
#: The search for folders and links ends after so many files, since a tree may hold a data set.
_MOST_ENTRIES = 50_000
_MOST_NAMED = 5

_MACHINE_CODE = (
    "{name} is compiled code from the working tree, so it cannot stand for {ref}; have {module} "
    "compile it into a temporary folder, or install each version's build and add python=OLD,NEW"
)
_INSTALLED = (
    "{name} was compiled from the working tree, so it cannot stand for {ref}; install {package} "
    "from a separate clone of {ref} into another environment, and add python=OLD,NEW"
)
_CHANGED = (
    "{name} was read from the working tree, where it is not as in {ref}; "
    "open it by a path relative to __file__"
)
_SHARED = (
    "{ref} read the working tree's {names}, which it does not hold itself, so a change there "
    "is not measured"
)


class Borrowing:
    """Watches a commit's worker from when it is made. It finds nothing in any other worker."""

    def __init__(self, job: Job) -> None:
        self._job, self._tree = job, Path(job.tree or str(job.module_dir))
        # The working tree's worker listens too, so that both sides are slowed alike.
        self._by_python = opened_files.OpenedByPython() if job.git_ref else None
        self._shared: set[str] = set()
        self._read_by_anyone: set[str] = set()
        self._opened_by_anyone: set[str] = set()  # and written, or still open
        self._has_passed: set[str] = set()
        if not job.checkout:
            return
        self._checkout = Path(job.checkout)
        homes = [sys.prefix, sys.base_prefix, job.cache_dir, *map(os.environ.get, _CACHES)]
        if Path(temporary := tempfile.gettempdir()).resolve().is_relative_to(self._tree):
            homes.append(temporary)
        resolved = {Path(home).resolve() for home in homes if home}
        self._of_others = {one for one in resolved if not self._tree.is_relative_to(one)}
        self._of_others |= {self._checkout.parent, Path(sys.executable).resolve()}
        #: The tree, and what its links lead to, each with its path within the tree.
        self._roots = {self._tree: Path()}
        self._by_anyone = opened_files.OpenedByAnyone(self._explore())
        self._installed = {
            os.path.realpath(str(file.locate())): package.name
            for package, _is_editable in installed_from(self._tree)
            for file in package.files or ()
        }

    @property
    def notes(self) -> list[str]:
        if not (shared := sorted(self._shared)):
            return []
        names = ", ".join(shared[:_MOST_NAMED])
        if len(shared) > _MOST_NAMED:
            names += f" and {len(shared) - _MOST_NAMED} more"
        return [_SHARED.format(names=names, ref=self._job.git_ref)]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Put what is opened meanwhile down to this worker, since the others are paused."""
        if not self._job.checkout:
            yield
            return
        self._by_anyone.take()
        yield
        for path, is_read in self._by_anyone.take().items():
            (self._read_by_anyone if is_read else self._opened_by_anyone).add(path)

    def check(self) -> None:
        """Raise ``Unavailable`` if something was used that cannot stand for the commit."""
        if not (self._job.checkout and self._by_python):
            return
        mapped = opened_files.mapped_files()
        surely_ours = mapped.keys() | self._by_python.take()
        programs = {
            path for path in self._opened_by_anyone if opened_files.is_machine_code(Path(path))
        }
        for path in sorted((surely_ours | self._read_by_anyone | programs) - self._has_passed):
            self._check_file(Path(path), mapped.get(path, False), path in surely_ours)
        self._by_python.take()  # what the check itself has read

    def _check_file(self, file: Path, is_running: bool, is_surely_ours: bool) -> None:
        words = {"ref": self._job.git_ref, "module": self._job.module}
        if is_running and (package := self._installed.get(str(file))):
            raise Unavailable(_INSTALLED.format(name=file.name, package=package, **words))
        name = self._name_in_tree(file)
        if name is None:
            self._has_passed.add(str(file))
            return
        if not (is_running or file.is_file()):
            return
        own = self._checkout / name
        is_tracked = own.is_file() and own.resolve().is_relative_to(self._checkout)
        if is_tracked and file.is_file() and filecmp.cmp(own, file, shallow=False):
            self._has_passed.add(str(file))
        elif is_running or opened_files.is_machine_code(file):
            raise Unavailable(_MACHINE_CODE.format(name=name, **words))
        elif own.resolve() == file or (is_surely_ours and not is_tracked):
            self._shared.add(str(name))
        elif is_surely_ours:  # and not an editor's reading of a changed file
            raise Unavailable(_CHANGED.format(name=name, **words))

    def _name_in_tree(self, file: Path) -> Path | None:
        """Return its path within the working tree, or None if it is none of the user's files."""
        if is_library(str(file)):
            return None
        for place in (file, *file.parents):
            if place in self._roots:
                return self._roots[place] / file.relative_to(place)
            if self._is_of_others(place):
                break
        return None

    def _is_of_others(self, place: Path) -> bool:
        if place in self._of_others or place.name.endswith(_BOOKKEEPING):
            return True
        return any(os.path.exists(place / mark) for mark in _MARKS_OF_OTHERS)

    def _explore(self) -> list[Path]:
        """Return the folders of the user's files, the nearest first, and add links to the roots."""
        folders, waiting, entries_seen = [], deque(self._roots.items()), 0
        while waiting and entries_seen < _MOST_ENTRIES:
            folder, name = waiting.popleft()
            folders.append(folder)
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    entries_seen += 1
                    if entries_seen > _MOST_ENTRIES:
                        break
                    if entry.is_symlink():
                        if not self._leads_to_more(path := Path(os.path.realpath(entry))):
                            continue
                        self._roots[path] = name / entry.name
                    elif not entry.is_dir() or self._is_of_others(path := Path(entry)):
                        continue
                    if path.is_dir():
                        waiting.append((path, name / entry.name))
                    else:
                        folders.append(path.parent)
        return folders

    def _leads_to_more(self, target: Path) -> bool:
        """Whether a link's target adds to the tree, as Bazel's folder of builds does."""
        if self._tree.is_relative_to(target) or any(map(target.is_relative_to, _SYSTEM)):
            return False
        places = (target, *target.parents)
        return not any(place in self._roots or self._is_of_others(place) for place in places)
