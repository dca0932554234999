"""A commit's files in a folder of our own, for workers to import."""

import functools
import shutil
from pathlib import Path

from duelbench.core import repository
from duelbench.core.cells import Cell
from duelbench.core.repository import GitError, git, listed
from duelbench.measure.workers.process import Failure

#: The mode by which a tree lists a submodule.
_SUBMODULE_MODE = "160000"
#: Switches off two features, either of which would have git write beside the user's own index.
_PLAIN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.fsmonitor=false")
#: How many characters of a commit's hash name its folder.
_FOLDER_NAME_LENGTH = 12


class Checkouts:
    """One folder under ``scratch`` for each commit that a pool's cells name."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch.resolve()
        self._tree_of = functools.cache(_tree_of)

    def folders_of(self, cell: Cell) -> dict[str, str | None]:
        """Return the fields of the cell's ``Job`` that say where its module's code lies."""
        module_dir = cell.workload.module_dir
        if not module_dir:
            return {}
        commit = cell.setup.git_commit
        checkout = str(self._folder_of(commit)) if commit else None
        return {"tree": str(self._tree_of(module_dir)), "checkout": checkout}

    def make(self, cell: Cell) -> None:
        """Write the files of the cell's commit, if it has one and they are not there yet."""
        commit = cell.setup.git_commit
        if not commit:
            return
        target = self._folder_of(commit)
        if target.exists():
            return
        try:
            # The scratch folder often lies in the repository, where `git add` must not see it.
            (self._scratch / ".gitignore").write_text("*\n")
            root = repository.root_of(str(cell.workload.module_dir))
            _check_out(root, repository.commit_of(root, commit), target, self._scratch / "index")
        except (GitError, OSError) as error:
            shutil.rmtree(target, ignore_errors=True)
            raise Failure("unavailable", f"cannot read {cell.setup.git_ref}: {error}") from None

    def _folder_of(self, commit: str) -> Path:
        return self._scratch / commit[:_FOLDER_NAME_LENGTH]


def _tree_of(folder: str) -> Path:
    """Return the root of the folder's repository, or the folder itself if it is in none."""
    try:
        return repository.root_of(folder)
    except GitError:
        return Path(folder)


def _check_out(root: Path, commit: str, target: Path, index: Path) -> None:
    """Write a commit's files into ``target``, with its submodules', through an index of our own.

    Unlike ``git worktree``, this leaves no trace. Unlike ``git archive``, it omits no file.
    """
    target.mkdir(parents=True, exist_ok=True)
    index.unlink(missing_ok=True)
    variables = {"GIT_INDEX_FILE": str(index)}
    git(root, *_PLAIN_INDEX, "read-tree", "--no-sparse-checkout", commit, variables=variables)
    git(root, *_PLAIN_INDEX, "checkout-index", "--all", f"--prefix={target}/", variables=variables)
    for line in listed(root, "ls-tree", "-r", commit):
        description, _, path = line.partition("\t")
        mode, _, pinned_commit = description.split()
        submodule = root / path
        if mode == _SUBMODULE_MODE and (submodule / ".git").exists():
            inner_commit = repository.commit_of(submodule, pinned_commit)
            _check_out(submodule, inner_commit, target / path, index)
    _link_untracked(root, target)


def _link_untracked(root: Path, target: Path) -> None:
    """Link the working tree's untracked files into ``target``.

    Weights and generated files are in no commit, so both sides get the working tree's. New Python
    that is not ignored belongs to the change, and stays out.
    """
    list_untracked = ("ls-files", "--others", "--exclude-standard")
    ignored = listed(root, *list_untracked, "--ignored", "--directory")
    not_ignored = listed(root, *list_untracked, "--directory")
    new_code = [Path(name) for name in listed(root, *list_untracked, "--", "*.py")]
    left_out = {*new_code, *(parent for path in new_code for parent in path.parents)}
    for path in map(Path, (*ignored, *not_ignored)):
        if path not in left_out:
            _link(root / path, target / path)


def _link(source: Path, link: Path) -> None:
    """Make ``link`` lead to ``source``, wherever the commit has nothing of that name.

    It never goes through another link, which would write into the user's folders.
    """
    is_behind_a_link = link.is_symlink() or link.parent.resolve() != link.parent
    if link.name == "__pycache__" or is_behind_a_link:
        return
    if link.is_dir() and source.is_dir():  # the commit has some of what is in it
        for inner in source.iterdir():
            _link(inner, link / inner.name)
    elif not link.exists() and not any(parent.is_file() for parent in link.parents):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source)
