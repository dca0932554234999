"""What a commit's worker takes from the working tree, apart from the Python that it imports.

No commit holds weights that git does not track, so those are shared, and named. But machine code
from the working tree is the new side's, and with it a change would race itself.
"""

import contextlib
import filecmp
import os
from collections.abc import Iterator
from pathlib import Path

from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable
from duelbench.worker.usercode import opened_files
from duelbench.worker.usercode.importing import installed_from
from duelbench.worker.usercode.working_tree import WorkingTree

_MOST_FILES_NAMED = 5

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
        self._job = job
        # The working tree's worker listens too, so that both sides are slowed alike.
        self._by_python = opened_files.OpenedByPython() if job.git_ref else None
        #: The paths within the tree of the files that the commit lacks, and read from there.
        self._shared: set[str] = set()
        #: Files that some process opened while the user's code ran, and is known to have only read.
        self._read_by_anyone: set[str] = set()
        #: The others that were opened then. They were written, or are still open.
        self._opened_by_anyone: set[str] = set()
        #: Files that need no second check: none of the user's, or the same as in the commit.
        self._harmless: set[str] = set()
        if not job.checkout:
            return
        root = Path(job.tree or str(job.module_dir))
        self._checkout = Path(job.checkout)
        self._tree = WorkingTree(root, self._checkout, job.cache_dir)
        self._by_anyone = opened_files.OpenedByAnyone(self._tree.folders)
        #: For each file that pip installed from the working tree, the name of its package.
        self._packages_by_file = {
            os.path.realpath(str(file.locate())): package.name
            for package, _is_editable in installed_from(root)
            for file in package.files or ()
        }

    @property
    def notes(self) -> list[str]:
        """A note that names the files which both sides share, if there are any."""
        if not self._shared:
            return []
        names = ", ".join(sorted(self._shared)[:_MOST_FILES_NAMED])
        if len(self._shared) > _MOST_FILES_NAMED:
            names += f" and {len(self._shared) - _MOST_FILES_NAMED} more"
        return [_SHARED.format(names=names, ref=self._job.git_ref)]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Put what is opened meanwhile down to this worker, since the others are paused."""
        if not self._job.checkout:
            yield
            return
        self._by_anyone.take()  # forgets what was opened before
        yield
        for path, is_only_read in self._by_anyone.take().items():
            if is_only_read:
                self._read_by_anyone.add(path)
            else:
                self._opened_by_anyone.add(path)

    def check(self) -> None:
        """Raise ``Unavailable`` if something was used that cannot stand for the commit."""
        if not (self._job.checkout and self._by_python):
            return
        is_running = opened_files.mapped_files()
        used_here = is_running.keys() | self._by_python.take()
        programs = {
            path for path in self._opened_by_anyone if opened_files.is_machine_code(Path(path))
        }
        suspects = used_here | self._read_by_anyone | programs
        for path in sorted(suspects - self._harmless):
            self._check_file(Path(path), is_running.get(path, False), path in used_here)
        self._by_python.take()  # forgets what the check itself has read

    def _check_file(self, file: Path, is_running: bool, is_used_here: bool) -> None:
        """Refuse a file, or note it as shared or as harmless.

        ``is_used_here`` says that this very process used it. Otherwise another may have, such as an
        editor that read a changed file.
        """
        ref = self._job.git_ref
        package = self._packages_by_file.get(str(file))
        if is_running and package:
            raise Unavailable(_INSTALLED.format(name=file.name, package=package, ref=ref))
        name = self._tree.path_within(file)
        if name is None:
            self._harmless.add(str(file))
            return
        if not (is_running or file.is_file()):
            return
        # For a file that git does not track, the checkout holds a link to the working tree.
        in_checkout = self._checkout / name
        is_tracked = in_checkout.is_file() and in_checkout.resolve().is_relative_to(self._checkout)
        if is_tracked and file.is_file() and filecmp.cmp(in_checkout, file, shallow=False):
            self._harmless.add(str(file))
        elif is_running or opened_files.is_machine_code(file):
            raise Unavailable(_MACHINE_CODE.format(name=name, ref=ref, module=self._job.module))
        elif in_checkout.resolve() == file or (is_used_here and not is_tracked):
            self._shared.add(str(name))
        elif is_used_here:
            raise Unavailable(_CHANGED.format(name=name, ref=ref))
