"""The state of a repository, and which refs name a commit of it."""

import pytest
from own_code import OWN, Repository

from duelbench.config.planning import plan_sweep
from duelbench.core import repository
from duelbench.errors import BadInput


@pytest.fixture
def repo(tmp_path, monkeypatch):
    found = Repository(tmp_path / "a team's répo")
    monkeypatch.chdir(found.folder)
    return found


def test_a_tree_is_dirty_with_a_changed_file_or_new_python_but_not_with_a_sweeps_files(repo):
    assert repository.state_of(repo.folder) is None
    commit = repo.commit({"net.py": ""})
    repo.write({"mlflow.db": "", "multirun/report.html": ""})
    assert repository.state_of(repo.folder) == (commit, False)
    repo.write({"new/more.py": ""})
    assert repository.state_of(repo.folder) == (commit, True)


@pytest.mark.parametrize("ref", ["mian", "--output=x", "^main", "main..main", "main:net.py", "a b"])
def test_what_is_no_commit_is_refused_with_the_names_that_are(repo, ref):
    repo.commit({"net.py": ""})
    with pytest.raises(BadInput, match=r"knows no commit .* has: main\."):
        plan_sweep([*OWN, f"git_ref={ref}"])
    assert {path.name for path in repo.folder.iterdir()} == {".git", "net.py"}


@pytest.mark.slow
def test_a_ref_outside_a_repository_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for ref in ("main", "."):
        with pytest.raises(BadInput, match="git finds no repository"):
            plan_sweep([*OWN, f"git_ref={ref}"])
