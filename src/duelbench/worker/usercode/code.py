"""Call the user's functions: seeded, and so that an error shows their own traceback."""

import contextlib
import gc
import hashlib
import importlib
import operator
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from duelbench.errors import nearest
from duelbench.protocol.failures import OwnError
from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Unavailable, Unsupported
from duelbench.worker.process import memory
from duelbench.worker.usercode.borrowing import Borrowing
from duelbench.worker.usercode.importing import Sources, is_library

#: Each library that has a global generator, and the function that seeds it.
SEEDERS = {
    "torch": "manual_seed",
    "tensorflow": "random.set_seed",
    "keras": "utils.set_random_seed",
    "tf_keras": "utils.set_random_seed",
}
_ALREADY_TOLD = (MemoryError, OwnError, Unavailable, Unsupported)
_MOST_FRAMES = 6
_PUBLIC = re.compile(r"[A-Za-z]\w*", re.ASCII)


def seed_all(seed: int) -> None:
    """Only what is imported, so that no worker gets a framework that it does not need."""
    seed %= 2**32
    random.seed(seed)
    np.random.seed(seed)
    for name in filter(sys.modules.get, SEEDERS):
        operator.attrgetter(SEEDERS[name])(sys.modules[name])(seed)


class Code:
    """One for a process, whose working folder and imports it takes over."""

    def __init__(self, job: Job) -> None:
        self._job, self._sources = job, Sources(job)
        self.borrowing = Borrowing(job)
        self._module: ModuleType | None = None
        self._imported_before = set(sys.modules)
        del sys.argv[1:]  # the code may parse them as it is imported

    def function(self, named: str) -> Callable[..., Any]:
        module, _, name = named.partition(":")
        seed_all(self._job.seed)
        with self.running(), memory.collecting_seldom():
            found: Any = importlib.import_module(module)
        self._module = found
        gc.freeze()  # as after the framework's imports
        for part in name.split("."):
            if not hasattr(found, part):
                known = [n for n, one in vars(found).items() if callable(one) and n[0] != "_"]
                where = getattr(self._module, "__file__", None) or f"the folder {module}"
                reason = f"{where} has no {name}. {nearest(part, known) if known else ''}"
                raise OwnError(self._sources.shown(reason.strip()))
            found = getattr(found, part)
        is_model = hasattr(found, "state_dict") or hasattr(found, "get_weights")
        if not callable(found) or (is_model and not isinstance(found, type)):
            raise OwnError(f"{named} is a {type(found).__name__}. Name a function that returns it.")
        return found  # type: ignore[no-any-return]

    def built(self, build: Callable[[], Any]) -> Any:
        seed_all(self._job.seed)
        with self.running():
            return build()

    def facts(self) -> dict[str, str]:
        """Once it is built: where the code came from, and the libraries that it brought in."""
        assert self._module
        new = sys.modules.keys() - self._imported_before - sys.stdlib_module_names
        packages = {name: sys.modules[name] for name in sorted(new) if _PUBLIC.fullmatch(name)}
        versions = {
            f"version.{name}": version
            for name, package in packages.items()
            if is_library(getattr(package, "__file__", None) or "")
            and isinstance(version := getattr(package, "__version__", None), str)
        }
        facts = self._sources.facts(self._module)
        self.borrowing.check()
        return versions | facts

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self.borrowing.watching():
                yield
        except _ALREADY_TOLD:
            raise
        except (Exception, SystemExit) as error:
            self.borrowing.check()  # old code may well fail on a new library
            raise self._told(error) from error

    def blamed(self, error: Exception) -> Exception:
        """For an error of a timed call, around which nothing may stand."""
        is_told = isinstance(error, _ALREADY_TOLD)
        return error if is_told or not _own_frames(error) else self._told(error)

    def _told(self, error: BaseException) -> OwnError:
        """The error in one line, with its place, and then the frames of the user's files."""
        frames = _own_frames(error)[-_MOST_FRAMES:]
        said = "".join(traceback.format_exception_only(error)).rstrip()
        message = str(error).strip().partition("\n")[0]
        first = type(error).__name__ + (f": {message}" if message else "")
        if isinstance(error, ModuleNotFoundError) and not frames:
            first += f". It was looked for in {self._job.module_dir}, its src, and {sys.executable}"
            first += f", as of {self._job.git_ref}" * bool(self._job.checkout)
        elif frames:
            first += f" ({frames[-1].filename.rpartition('/')[2]}, line {frames[-1].lineno})"
        rest = ["\nTraceback (most recent call last):\n", *traceback.format_list(frames)]
        whole = first + ("".join(rest) + said if frames or "\n" in said else "")
        return OwnError(self._sources.shown(whole))


def _own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [one for one in frames if one.filename[:1] == "/" and not is_library(one.filename)]


def weights_digest(weights: Iterable[Array]) -> str:
    """Of their values in order, so that renaming a layer changes nothing."""
    found = hashlib.sha256()
    for array in weights:
        found.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return found.hexdigest()[:16]
