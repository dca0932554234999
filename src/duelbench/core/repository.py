"""What git says about a folder. Nothing here changes the user's files, index, refs or stash."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from duelbench.errors import BadInput

#: A hook has these set, and they would point every command at the hook's repository and index.
_VARIABLES_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_FETCH_HISTORY = "git fetch --unshallow"
_FETCH_EVERY_BRANCH = "git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'"
_MOST_REFS_LISTED = 8


class GitError(BadInput):
    """A failure of git, with git's own words where it has any."""


class State(NamedTuple):
    """The commit that a working tree has checked out, and whether its files differ from that."""

    commit: str
    is_dirty: bool


def git(folder: str | Path, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """Run git in the folder, and return what it printed."""
    inherited = {
        name: value for name, value in os.environ.items() if name not in _VARIABLES_OF_A_HOOK
    }
    # Without --no-optional-locks, even `git status` writes the index.
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        process = subprocess.run(
            command, env=inherited | dict(variables or {}), input=b"", capture_output=True
        )
    except FileNotFoundError:
        raise GitError("git is not installed. Install it, or leave git_ref out.") from None
    if process.returncode:
        raise GitError(os.fsdecode(process.stderr).strip().removeprefix("fatal: "))
    return os.fsdecode(process.stdout).removesuffix("\n")


def listed(folder: str | Path, command: str, *arguments: str) -> list[str]:
    """Run a git command that prints paths, and return those."""
    return git(folder, command, "-z", *arguments).split("\0")[:-1]


def root_of(folder: str | Path) -> Path:
    """Return the top of the working tree that the folder lies in."""
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel"))
    except GitError as error:
        raise GitError(f"git finds no repository at {folder}: {error}") from None


def state_of(folder: str | Path) -> State | None:
    """Return the working tree's state, or None outside a repository and before its first commit."""
    try:
        commit = git(folder, "rev-parse", "--verify", "HEAD")
        return State(commit, _is_dirty(root_of(folder)))
    except GitError:
        return None


def _is_dirty(root: Path) -> bool:
    """Return whether the working tree differs from its commit.

    An untracked file counts only if it is Python, since a sweep leaves files of its own.
    """
    if git(root, "status", "--porcelain", "--untracked-files=no"):
        return True
    return bool(git(root, "ls-files", "--others", "--exclude-standard", "--", "*.py"))


def is_hash(text: str) -> bool:
    """Return whether the text is a commit's full hash, in SHA-1 or SHA-256."""
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text))


def commit_of(folder: str | Path, ref: str) -> str:
    """Return the hash of the commit that a ref stands for."""
    root = root_of(folder)
    commit = _resolved(root, ref)
    if commit is None:
        raise GitError(f"git knows no commit {ref} in {root}. {_cure_for_unknown(root, ref)}")
    return commit


def merge_base(folder: str | Path, ref: str) -> str:
    """Return the last commit that the checked-out one has in common with that ref."""
    commit = commit_of(folder, ref)
    head = commit_of(folder, "HEAD")
    try:
        return git(folder, "merge-base", commit, head)
    except GitError:
        if _is_shallow(folder):
            cure = _cure_for_shallow(_FETCH_HISTORY)
        else:
            cure = "Name the branch that this one began from."
        raise GitError(f"HEAD has no commit in common with {ref}. {cure}") from None


def _resolved(root: Path, ref: str) -> str | None:
    """Return the ref's commit, or None if it names none."""
    try:
        commit = git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        return None
    return commit if is_hash(commit) else None  # For ^main, git prints ^HASH.


def _is_shallow(folder: str | Path) -> bool:
    return git(folder, "rev-parse", "--is-shallow-repository") == "true"


def _cure_for_unknown(root: Path, ref: str) -> str:
    """Return what to do about a ref that the repository lacks."""
    known_refs = git(root, "for-each-ref", "--format=%(refname:short)").splitlines()
    on_remotes = [name for name in known_refs if name.partition("/")[2] == ref]
    if on_remotes:
        return f"Did you mean {on_remotes[0]}?"

    if _is_shallow(root):
        if ref.startswith(("HEAD", "@")) or is_hash(ref):
            return _cure_for_shallow(_FETCH_HISTORY)
        # A shallow clone usually follows one branch, so its history alone brings no other.
        cure = _cure_for_shallow(_FETCH_EVERY_BRANCH)
        if not ref.startswith("origin/"):
            cure += f" Then name it origin/{ref}, if it is a branch."
        return cure

    listing = ", ".join(known_refs[:_MOST_REFS_LISTED]) or "no commit yet"
    if len(known_refs) > _MOST_REFS_LISTED:
        listing += ", ..."
    return f"Check the name, or get it with `git fetch`. The repository has: {listing}."


def _cure_for_shallow(command: str) -> str:
    return (
        f"This clone is shallow. Run `{command}`; in GitHub Actions, give "
        "actions/checkout `fetch-depth: 0`."
    )
