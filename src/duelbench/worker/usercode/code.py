"""Call the user's functions: seeded, and so that an error shows their own traceback."""

import contextlib
import gc
import hashlib
import importlib
import operator
import os
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from duelbench.errors import nearest
from duelbench.protocol.failures import OwnError, first_line_of
from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Unavailable, Unsupported
from duelbench.worker.process import memory
from duelbench.worker.usercode.borrowing import Borrowing
from duelbench.worker.usercode.importing import Sources, is_library

#: Each library that has a global generator, and the function that seeds it.
_SEEDERS = {
    "torch": "manual_seed",
    "tensorflow": "random.set_seed",
    "keras": "utils.set_random_seed",
    "tf_keras": "utils.set_random_seed",
}
#: These errors already say what is wrong, so they pass as they are.
_EXPLAINED_ERRORS = (MemoryError, OwnError, Unavailable, Unsupported)
_MOST_FRAMES_SHOWN = 6
_PUBLIC_PACKAGE_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)


def seedable_libraries() -> list[str]:
    """Return the names of the libraries with a global generator that are imported by now."""
    return [name for name in _SEEDERS if sys.modules.get(name)]


def seed_all(seed: int) -> None:
    """Seed Python, NumPy and each framework that is imported. It imports none for that."""
    seed %= 2**32  # NumPy takes no larger one
    random.seed(seed)
    np.random.seed(seed)
    for name in seedable_libraries():
        seed_library = operator.attrgetter(_SEEDERS[name])(sys.modules[name])
        seed_library(seed)


class Code:
    """The user's code. A process has one, which takes over its working folder and its imports."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._sources = Sources(job)
        self.borrowing = Borrowing(job)
        self._module: ModuleType | None = None
        self._imported_before = set(sys.modules)
        del sys.argv[1:]  # the code may parse them as it is imported

    def function(self, reference: str) -> Callable[..., Any]:
        """Import and return the function that ``MODULE:NAME`` refers to."""
        module_name, _, name = reference.partition(":")
        seed_all(self._job.seed)
        with self.running(), memory.collecting_seldom():
            self._module = importlib.import_module(module_name)
        gc.freeze()  # as after the framework's imports, so that no collection visits these objects
        function = self._look_up(name, module_name)
        is_model = hasattr(function, "state_dict") or hasattr(function, "get_weights")
        is_built_model = is_model and not isinstance(function, type)
        if not callable(function) or is_built_model:
            raise OwnError(
                f"{reference} is a {type(function).__name__}. Name a function that returns it."
            )
        return function  # type: ignore[no-any-return]

    def _look_up(self, dotted_name: str, module_name: str) -> Any:
        value: Any = self._module
        for part in dotted_name.split("."):
            if not hasattr(value, part):
                where = getattr(self._module, "__file__", None) or f"the folder {module_name}"
                functions = _public_functions_of(value)
                advice = nearest(part, functions) if functions else ""
                reason = f"{where} has no {dotted_name}. {advice}".strip()
                raise OwnError(self._sources.with_git_names(reason))
            value = getattr(value, part)
        return value

    def built(self, build: Callable[[], Any]) -> Any:
        """Seed every generator, call the user's function, and return what it built."""
        seed_all(self._job.seed)
        with self.running():
            return build()

    def facts(self) -> dict[str, str]:
        """Return where the code came from, and the versions of the libraries that it imported.

        Ask once the model is built. Raise ``Unavailable`` if it used what cannot stand for the
        job's commit.
        """
        assert self._module
        facts = self._library_versions() | self._sources.facts(self._module)
        self.borrowing.check()
        return facts

    def _library_versions(self) -> dict[str, str]:
        new_names = sys.modules.keys() - self._imported_before - sys.stdlib_module_names
        packages = {
            name: sys.modules[name]
            for name in sorted(new_names)
            if _PUBLIC_PACKAGE_NAME.fullmatch(name)
        }
        versions = {}
        for name, package in packages.items():
            if not is_library(getattr(package, "__file__", None) or ""):
                continue
            version = getattr(package, "__version__", None)
            if isinstance(version, str):
                versions[f"version.{name}"] = version
        return versions

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Watch which files the user's code opens, and raise its errors as ``OwnError``."""
        try:
            with self.borrowing.watching():
                yield
        except _EXPLAINED_ERRORS:
            raise
        except (Exception, SystemExit) as error:
            self.borrowing.check()  # old code may well fail on a new library
            raise self._as_own_error(error) from error

    def blamed(self, error: Exception) -> Exception:
        """Return an ``OwnError`` if the error passed through the user's files, or else the error.

        It is for a timed call, which cannot be within ``running`` since that would be timed too.
        """
        if isinstance(error, _EXPLAINED_ERRORS) or not _users_frames(error):
            return error
        return self._as_own_error(error)

    def _as_own_error(self, error: BaseException) -> OwnError:
        """Describe the error in one line, and add a traceback of the user's files if it helps."""
        frames = _users_frames(error)[-_MOST_FRAMES_SHOWN:]
        reason = self._headline(error, frames)
        whole_message = "".join(traceback.format_exception_only(error)).rstrip()
        if frames or "\n" in whole_message:
            reason += "\nTraceback (most recent call last):\n"
            reason += "".join(traceback.format_list(frames)) + whole_message
        return OwnError(self._sources.with_git_names(reason))

    def _headline(self, error: BaseException, frames: list[traceback.FrameSummary]) -> str:
        """Return the error's type and first line, with its place in the user's files."""
        headline = type(error).__name__
        if message := first_line_of(error):
            headline += f": {message}"
        if frames:
            headline += f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})"
        elif isinstance(error, ModuleNotFoundError):  # so the named module itself is missing
            job = self._job
            headline += f". It was looked for in {job.module_dir}, its src, and {sys.executable}"
            if job.checkout:
                headline += f", as of {job.git_ref}"
        return headline


def _public_functions_of(holder: object) -> list[str]:
    members = vars(holder).items()
    return [name for name, member in members if callable(member) and not name.startswith("_")]


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Return the frames of an error's traceback that are in the user's files."""
    frames = traceback.extract_tb(error.__traceback__)
    return [
        frame
        for frame in frames
        if os.path.isabs(frame.filename) and not is_library(frame.filename)
    ]


def weights_digest(weights: Iterable[Array]) -> str:
    """Return a digest of the weights' values in order, which renaming a layer does not change."""
    digest = hashlib.sha256()
    for array in weights:
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]
