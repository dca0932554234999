"""Refuse to cache the result of a user's pass that used something outside its key.

The key holds the files that the pass's imports spell out, and those that it declares. An edit to
any other would leave a stale graph in the cache, so the helper watches what the pass really uses.
"""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from duelbench.protocol.failures import Unavailable
from duelbench.worker.graphs import sources
from duelbench.worker.graphs.passes import Pass

#: Python reads what lies in folders that end so, whatever a pass does.
_FOLDERS_OF_PYTHON = ("__pycache__", ".egg-info", ".dist-info")


@contextlib.contextmanager
def refused(step: Pass, own_folders: Sequence[Path]) -> Iterator[None]:
    """Raise afterwards if the pass used an unkeyed module, or an unkeyed file beside its code.

    It may use anything in ``own_folders``. What a library opens outside Python is not seen.
    """
    if not step.is_cached:
        yield
        return
    tree = sources.tree_of(step.module)
    keyed = {Path(file).resolve() for file in (*tree.files_run_by([step.module]), *step.files)}
    allowed = [folder.resolve() for folder in (sources.DUELBENCH.root / "duelbench", *own_folders)]

    def is_unkeyed(file: Path) -> bool:
        if not file.is_file() or sources.is_installed(file):
            return False
        real_file = file.resolve()
        return real_file not in keyed and not any(map(real_file.is_relative_to, allowed))

    modules_before = _files_of_modules()
    read = _record_reads()
    yield
    imported = _files_of_modules() - modules_before
    data = {file for file in read if _is_users_data(file, tree.root)}
    if unkeyed := sorted(filter(is_unkeyed, imported | data)):
        raise Unavailable(
            f"the pass {step.name} used {unkeyed[0]}, where the cache would not notice an edit; "
            "list it in the pass's files, or set is_cached=False"
        )


def _files_of_modules() -> set[Path]:
    # From each one's dict, since a lazy module would import its parts when asked for a name.
    names = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    return {Path(name) for name in names if isinstance(name, str) and os.path.isabs(name)}


def _record_reads() -> set[Path]:
    """Return a set that gathers the files which this process opens for reading from now on."""
    read: set[Path] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open":
            return
        file, _, flags = arguments
        if not isinstance(file, int) and flags & os.O_ACCMODE == os.O_RDONLY:
            read.add(Path(os.fsdecode(file)).absolute())

    sys.addaudithook(note)
    return read


def _is_users_data(file: Path, root: Path) -> bool:
    folder = file.parent.resolve()
    return folder.is_relative_to(root) and not folder.name.endswith(_FOLDERS_OF_PYTHON)
