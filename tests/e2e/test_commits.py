"""A sweep logs the commit of the repository that it runs in."""

import pytest
from own_code import Repository
from place import scripted


@pytest.mark.slow
def test_every_sweep_in_a_repository_logs_its_commit_and_no_user_may_set_that_tag(here):
    here(*scripted())
    commit = Repository(here.folder).commit({"a.txt": ""})
    here(*scripted())
    (here.folder / "a.txt").write_text("changed")
    refused = here(*scripted("mlflow.tags.git_commit=mine"), code=2)
    assert "duelbench logs git_commit itself" in refused.text
    here(*scripted())
    outside, clean, dirty = (run.data.tags for run in here.runs())
    assert not {"git_commit", "git_dirty"} & outside.keys()
    assert (clean["git_commit"], clean["git_dirty"]) == (commit, "false")
    assert clean["mlflow.source.git.commit"] == commit
    assert (dirty["git_commit"], dirty["git_dirty"]) == (commit, "true") and "warnings" not in dirty
