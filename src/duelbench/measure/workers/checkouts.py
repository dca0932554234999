"""A commit's files in a folder of our own, for workers to import."""

import functools
import shutil
from pathlib import Path

from duelbench.core import repository
from duelbench.core.cells import Cell
from duelbench.core.repository import GitError, git, listed
from duelbench.measure.workers.process import Failure

_SUBMODULE = "160000"
#: Either would have git write beside the user's own index.
_PLAIN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.fsmonitor=false")


class Checkouts:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch.resolve()
        self._tree_of = functools.cache(_tree_of)

    def folders_of(self, cell: Cell) -> dict[str, str | None]:
        """The fields of its ``Job`` that say where its code lies."""
        if not (folder := cell.workload.module_dir):
            return {}
        commit = cell.setup.git_commit
        checkout = commit and str(self._scratch / commit[:12])
        return {"tree": str(self._tree_of(folder)), "checkout": checkout}

    def make(self, cell: Cell) -> None:
        """Once for each commit."""
        if (
            not (commit := cell.setup.git_commit)
            or (target := self._scratch / commit[:12]).exists()
        ):
            return
        try:
            # The scratch folder often lies in the repository, where `git add` must not see it.
            (self._scratch / ".gitignore").write_text("*\n")
            root = repository.root_of(str(cell.workload.module_dir))
            _check_out(root, repository.commit_of(root, commit), target, self._scratch / "index")
        except (GitError, OSError) as error:
            shutil.rmtree(target, ignore_errors=True)
            raise Failure("unavailable", f"cannot read {cell.setup.git_ref}: {error}") from None


def _tree_of(folder: str) -> Path:
    try:
        return repository.root_of(folder)
    except GitError:
        return Path(folder)


def _check_out(root: Path, commit: str, target: Path, index: Path) -> None:
    """Unlike ``git worktree``, it leaves no trace. Unlike ``git archive``, it omits no file."""
    target.mkdir(parents=True, exist_ok=True)
    index.unlink(missing_ok=True)
    for step in (
        ("read-tree", "--no-sparse-checkout", commit),
        ("checkout-index", "--all", f"--prefix={target}/"),
    ):
        git(root, *_PLAIN_INDEX, *step, variables={"GIT_INDEX_FILE": str(index)})
    for entry in listed(root, "ls-tree", "-r", commit):
        described, _, path = entry.partition("\t")
        mode, _, inner = described.split()
        if mode == _SUBMODULE and (root / path / ".git").exists():
            _check_out(root / path, repository.commit_of(root / path, inner), target / path, index)
    _link_untracked(root, target)


def _link_untracked(root: Path, target: Path) -> None:
    """Weights and generated files are in no commit, so both sides get the working tree's.

    New Python that is not ignored belongs to the change, and stays out.
    """
    others = ("ls-files", "--others", "--exclude-standard")
    ignored = listed(root, *others, "--ignored", "--directory")
    new_code = [Path(name) for name in listed(root, *others, "--", "*.py")]
    with_code = {*new_code, *(parent for path in new_code for parent in path.parents)}
    for path in map(Path, (*ignored, *listed(root, *others, "--directory"))):
        if path not in with_code:
            _link(root / path, target / path)


def _link(source: Path, link: Path) -> None:
    """Never through another link, which would write into the user's folders."""
    if link.name == "__pycache__" or link.is_symlink() or link.parent.resolve() != link.parent:
        return
    if link.is_dir() and source.is_dir():  # the commit has some of what is in it
        for inner in source.iterdir():
            _link(inner, link / inner.name)
    elif not link.exists() and not any(parent.is_file() for parent in link.parents):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source)
