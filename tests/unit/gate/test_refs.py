"""Which commits the gate's two sides are."""

import os
import subprocess
import sys

import pytest
from own_code import OWN, Repository

from duelbench.config.planning import plan_sweep
from duelbench.errors import BadInput
from duelbench.gate.plan import plan_gate


@pytest.fixture
def repo(tmp_path, monkeypatch):
    found = Repository(tmp_path / "a team's répo")
    monkeypatch.chdir(found.folder)
    return found


def clone_of(repo, *flags):
    repo.git("clone", "--quiet", *flags, repo.folder.as_uri(), repo.folder.parent / "clone")
    os.chdir(repo.folder.parent / "clone")
    return Repository(".")


@pytest.mark.slow
def test_the_gate_takes_the_merge_base_and_names_it_by_its_hash_once_the_ref_has_moved_on(repo):
    base = repo.commit({"net.py": "1"})
    repo.git("checkout", "--quiet", "-b", "feature")
    repo.commit({"net.py": "2"})
    clone = clone_of(repo)

    def sides(ref):
        cells = plan_gate(ref, OWN, [], 0.1).plan.cells
        return [(cell.setup.git_ref, cell.setup.git_commit) for cell in cells]

    assert sides("origin/main") == [("origin/main", base), (".", None)]
    assert sides("HEAD~1")[0] == ("HEAD~1", base)
    repo.git("checkout", "--quiet", "main")
    repo.commit({"other.py": ""})
    clone.git("fetch", "--quiet")
    assert sides("origin/main")[0] == (base[:12], base)
    with pytest.raises(BadInput, match=r"no commit main .* Did you mean origin/main\?"):
        sides("main")


@pytest.mark.slow
def test_a_shallow_clone_gets_a_cure_that_works(repo):
    base = repo.commit({"net.py": "1"})
    repo.git("checkout", "--quiet", "-b", "feature")
    repo.commit({"net.py": "2"})
    clone = clone_of(repo, "--depth=1")
    for ref in ("HEAD~1", "origin/main"):
        with pytest.raises(BadInput, match=r"shallow.*fetch-depth: 0") as refusal:
            plan_gate(ref, OWN, [], 0.1)
    cure = str(refusal.value).split("`")[1]
    clone.git("fetch", "--quiet", "--depth=1", "origin", "main:refs/remotes/origin/main")
    with pytest.raises(BadInput, match=r"no commit in common.*shallow"):
        plan_gate("origin/main", OWN, [], 0.1)
    subprocess.run(cure, shell=True, check=True)
    assert plan_gate("origin/main", OWN, [], 0.1).plan.cells[0].setup.git_commit == base


@pytest.mark.slow
def test_two_interpreters_are_the_gates_two_sides_and_a_ref_can_be_the_baseline(repo, tmp_path):
    repo.commit({"net.py": ""})
    (other := tmp_path / "python").symlink_to(sys.executable)
    cells = plan_gate("main", [*OWN, f"python={sys.executable},{other}"], [], 0.1).plan.cells
    assert [cell.label for cell in cells] == ["torch-eager-main", "torch-eager-worktree-py2"]
    repo.git("branch", "a/b")
    assert plan_sweep([*OWN, "git_ref=.,a/b", "baseline=a/b"]).plan.cells[0].setup.git_ref == "a/b"
