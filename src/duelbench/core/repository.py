"""What git says about a folder. Nothing here changes the user's files, index, refs or stash."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from duelbench.errors import BadInput

_DEEPEN = "This clone is shallow. Run `git fetch --unshallow`; in GitHub Actions, give "
_DEEPEN += "actions/checkout `fetch-depth: 0`."


class GitError(BadInput):
    """With git's own words."""


class State(NamedTuple):
    commit: str
    is_dirty: bool


def git(folder: str | Path, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """Without the flag, even ``git status`` writes the index."""
    # A hook's variables would point every command at the hook's repository and index.
    local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
    inherited = {name: value for name, value in os.environ.items() if name not in local}
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, env=inherited | dict(variables or {}), input=b"", capture_output=True
        )
    except FileNotFoundError:
        raise GitError("git is not installed. Install it, or leave git_ref out.") from None
    if done.returncode:
        raise GitError(os.fsdecode(done.stderr).strip().removeprefix("fatal: "))
    return os.fsdecode(done.stdout).removesuffix("\n")


def listed(folder: str | Path, command: str, *arguments: str) -> list[str]:
    """For a command that prints paths."""
    return git(folder, command, "-z", *arguments).split("\0")[:-1]


def root_of(folder: str | Path) -> Path:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel"))
    except GitError as error:
        raise GitError(f"git finds no repository at {folder}: {error}") from None


def state_of(folder: str | Path) -> State | None:
    """None outside a repository, and before its first commit.

    An untracked file counts only if it is Python, since a sweep leaves files of its own.
    """
    try:
        commit, root = git(folder, "rev-parse", "--verify", "HEAD"), root_of(folder)
        changed = git(root, "status", "--porcelain", "--untracked-files=no")
        changed = changed or git(root, "ls-files", "--others", "--exclude-standard", "--", "*.py")
    except GitError:
        return None
    return State(commit, bool(changed))


def is_hash(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text))


def commit_of(folder: str | Path, ref: str) -> str:
    root = root_of(folder)
    if commit := _found(root, ref):
        return commit
    branches = git(root, "for-each-ref", "--format=%(refname:short)").splitlines()
    if remote := next((name for name in branches if name.partition("/")[2] == ref), None):
        cure = f"Did you mean {remote}?"
    elif _is_shallow(root):
        cure = _DEEPEN if ref.startswith(("HEAD", "@")) or is_hash(ref) else _deepen_for(ref)
    else:
        known = ", ".join(branches[:8]) + ", ..." * (len(branches) > 8) or "no commit yet"
        cure = f"Check the name, or get it with `git fetch`. The repository has: {known}."
    raise GitError(f"git knows no commit {ref} in {root}. {cure}")


def merge_base(folder: str | Path, ref: str) -> str:
    """The last commit that the checked-out one has in common with that ref."""
    commits = commit_of(folder, ref), commit_of(folder, "HEAD")
    try:
        return git(folder, "merge-base", *commits)
    except GitError:
        cure = _DEEPEN if _is_shallow(folder) else "Name the branch that this one began from."
        raise GitError(f"HEAD has no commit in common with {ref}. {cure}") from None


def _found(root: Path, ref: str) -> str | None:
    try:
        commit = git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        return None
    return commit if is_hash(commit) else None  # ^main gives ^HASH


def _is_shallow(folder: str | Path) -> bool:
    return git(folder, "rev-parse", "--is-shallow-repository") == "true"


def _deepen_for(ref: str) -> str:
    """A shallow clone usually follows one branch, so deepening it brings no other."""
    every_branch = "git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'"
    named = f" Then name it origin/{ref}, if it is a branch." * (not ref.startswith("origin/"))
    return _DEEPEN.replace("git fetch --unshallow", every_branch) + named
