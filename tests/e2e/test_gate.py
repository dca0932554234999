"""``duelbench gate`` on real commits, and what it and ``compare`` write."""

import json
import re
import shutil
from dataclasses import replace

import pytest
import yaml
from own_code import KERNEL, NET, OWN, QUICKLY, Repository, compiled, with_forward
from synthetic import measurements_for

from duelbench.stats.analysis import results_of
from duelbench.store.folder.creating import create_sweep
from duelbench.store.folder.sweep_folder import Origin, open_sweep

#: Sleeps, so that the ratio holds however busy the machine is.
WAITS = "import time", "time.sleep(0.03)"


@pytest.fixture
def repo(here):
    return Repository(here.folder)


@pytest.mark.slow
def test_the_gate_fails_the_cell_that_a_change_slows_and_passes_the_other(here, repo):
    base = repo.commit({"net.py": with_forward(*WAITS)})
    repo.write({"net.py": with_forward(*WAITS, "time.sleep(0.06 * (len(x) == 2))")})
    before = repo.snapshot()
    arguments = "gate", "main", *OWN, "batch=1,2", "threads=1", "--fail-slower-than=50%"
    done = here(*arguments, "--fail-on-output-change", "--fail-larger-than=20%", code=1)
    assert repo.snapshot() == before
    rows = [line.split() for line in done.out.splitlines() if " x 128 torch-eager-t1 " in line]
    assert [(row[0], row[-1]) for row in rows] == [("1", "pass"), ("2", "FAIL")]
    assert f"Old: main, commit {base[:12]}. New: the working tree" in done.text
    assert "Imported code: changed. Weights: the same. Outputs: the same." in done.text
    assert ["profiled" in run.data.tags for run in here.runs()] == [False, False, True, True]
    assert re.search(
        r"2 x 128 \S+ Of the \d+ ms that the new side loses, \d+ are outside", done.text
    )
    assert done.out.endswith("Failed: a cell is over 50% slower, newly fails or is missing.\n")
    old, new = here.runs()[:2]
    logged = {"module": "net:build", "inputs": "net:example", "module_dir": str(repo.folder)}
    assert (
        logged | {"git_ref": "main", "measure.threshold": "0.5"}
    ).items() <= old.data.params.items()
    told = ("git_commit", "git_dirty", "module_origin")
    assert [old.data.tags[name] for name in told] == [base, "false", "commit"]
    assert [new.data.tags[name] for name in told] == [base, "true", "working tree"]
    assert new.data.tags["twin"] == old.data.tags["cell_id"]
    assert yaml.safe_load(here.artifact(old, "config.yaml"))["cell"]["git_commit"] == base
    assert "Passed" in here("compare", here.sweeps()[0], "--fail-slower-than=1000%").out


@pytest.mark.slow
def test_other_weights_outputs_and_memory_are_told_and_fail_only_if_asked(here, repo):
    repo.commit({"net.py": with_forward(*WAITS)})
    larger = "self.ballast = torch.ones(50_000_000)\n        self.layers ="
    repo.commit(
        {"net.py": with_forward(*WAITS).replace("32", "64").replace("self.layers =", larger)}
    )
    done = here("gate", "HEAD~1", *OWN, "threads=1", "--fail-slower-than=100%", "--format=markdown")
    assert done.out.startswith("**Passed: no cell is more than 100% slower.**\n\n## net:build")
    assert "- Weights: changed, from 808 to 1,608 parameters." in done.out
    assert "- Outputs: changed in 1 x 128 torch-eager-t1 (relative error" in done.out
    assert "- Peak memory: changed in 1 x 128 torch-eager-t1" in done.out
    assert "without uncommitted changes" in done.out and "Passed" in done.err
    (folder,) = here.sweeps()
    assert "worktree has other outputs than its old side" in here("report", folder).text
    assert "has other outputs" in here("compare", folder, "--fail-on-output-change", code=1).out
    assert "100 MB larger" in here("compare", folder, "--fail-larger-than=100MB", code=1).out
    assert "Passed" in here("compare", folder, "--fail-larger-than=300MB").out


@pytest.mark.slow
def test_weights_that_differ_by_chance_are_not_told_as_a_change(here, repo):
    repo.commit({"net.py": NET.replace("return Net()", "torch.seed(); return Net()")})
    repo.commit({"README": ""})
    done = here("gate", "HEAD~1", *OWN, *QUICKLY, code=1)
    assert "gave other weights than in an earlier worker" in done.text
    assert "Weights: changed" not in done.text


@pytest.mark.slow
def test_a_change_that_breaks_the_model_or_its_inputs_fails_with_the_traceback(here, repo):
    repo.commit({"net.py": NET})
    repo.write({"net.py": with_forward("raise ValueError('``` | <b>')")})
    done = here("gate", "main", *OWN, *QUICKLY, "--format=markdown", code=1)
    assert "ValueError: \\`\\`\\` \\| \\<b\\> (net.py, line 11)" in done.out
    assert "````text\nTraceback" in done.out and done.out.endswith("``` | <b>\n````\n")
    repo.write({"net.py": NET.replace("torch.randn", "torch.rnd")})
    assert "inputs=net:example: AttributeError" in here("gate", "main", *OWN, code=1).text


@pytest.mark.slow
def test_a_library_that_one_shape_loads_only_while_it_is_timed_keeps_the_gate_from_passing(
    here, repo
):
    late = "if len(x) == 2 and next(CALLS) > 8: ctypes.CDLL('./libkernel.so').version()"
    code = with_forward(*WAITS, late) + "import ctypes, itertools; CALLS = itertools.count()"
    repo.commit({"net.py": code, ".gitignore": "*.so", "kernel.c": ""})
    repo.write({"kernel.c": KERNEL})
    compiled(KERNEL, repo.folder / "libkernel.so")
    done = here("gate", "main", *OWN, *QUICKLY, "batch=1,2", "--fail-slower-than=500%", code=3)
    assert here.statuses() == ["ok", "ok", "unavailable", "ok"]
    assert "libkernel.so is compiled code from the working tree" in done.text
    assert done.text.count("1 of 2 cells did not run on both sides.") == 1


@pytest.mark.slow
def test_stored_code_needs_trust_and_keeps_its_commit_when_the_branch_or_the_folder_moves(
    here, repo, tmp_path_factory
):
    first = repo.commit({"net.py": NET})
    here(*OWN, *QUICKLY, "git_ref=main")
    repo.commit({"net.py": "1 / 0"})
    (run,), (folder,) = here.runs(), here.sweeps()
    refusal = here("rerun", run.info.run_id, code=2).text
    assert "module: 'net:build'" in refusal and "--trust" in refusal
    assert "inputs: 'net:example'" in here("rerun", run.info.run_id, OWN[0], code=2).text
    assert "tiny-bert" in here("rerun", run.info.run_id, "model=tiny-bert", "--dry-run").out
    moved = shutil.copytree(here.folder, tmp_path_factory.mktemp("moved") / "project")
    copy = moved / folder.relative_to(here.folder)
    assert open_sweep(copy).plan.cells[0].workload.module_dir == str(moved)
    shutil.rmtree(next((folder / "results").iterdir()))
    assert "--trust" in here("resume", folder, code=2).text
    repo.write({"net.py": NET.replace("return Net()", "1 / 0")})
    here("resume", folder, "--trust")
    assert [one.data.tags["git_commit"] for one in here.runs()] == [first]
    here("rerun", here.runs()[0].info.run_id, "--trust")
    assert [one.data.tags["git_commit"] for one in here.runs()] == [first] * 2
    repo.write({"net.py": NET + "# edited"})
    again = here("rerun", here.runs()[0].info.run_id, "git_ref=.", "--trust").text
    assert "git_ref: main -> ." in again and "module_digest: " in again


def made_up(repo, name, new_ms, new_mb=500.0, old_facts=(), **readings):
    """A gate's sweep of two cells, whose old sides take 10 ms and 500 MB."""
    repo.commit({"net.py": ""})
    command = [*OWN, "batch=1,2", "git_ref=main,."]
    plan, races = measurements_for(command, lambda c: 10 if c.setup.git_commit else new_ms, 0.002)
    sweep = create_sweep(name, plan, Origin("duelbench"))
    for old, new in races:
        new = replace(new, peak_memory_mb=new_mb, **readings) if new.status == "ok" else new
        race = [replace(old, peak_memory_mb=500.0, facts=dict(old_facts)), new]
        sweep.save(race, results_of(race, plan.settings))
    return name


@pytest.mark.parametrize(
    ("flag", "new", "code", "said"),
    [
        ("--fail-larger-than=0%", {"new_mb": 504.0}, 3, "Peak memory: the same to within"),
        ("--fail-larger-than=5MB", {"new_mb": 504.0}, 0, "no cell is more than 5 MB larger"),
        ("--fail-larger-than=10%", {"new_mb": 540.0}, 0, "500 to 540 MB, +8%"),
        ("--fail-larger-than=10%", {"new_mb": 560.0}, 1, "a cell is more than 10% larger"),
        ("--fail-larger-than=10%", {"new_mb": 400.0}, 0, "500 to 400 MB, -20%"),
        ("--fail-larger-than=10%", {"new_mb": None}, 3, "Peak memory: not compared."),
        ("--fail-larger-than=10%", {"new_ms": "oom"}, 1, "a cell newly fails or is missing"),
        ("--fail-larger-than=10%", {"new_ms": 20}, 0, "2 slower"),
        ("--fail-on-output-change", {"twin_outputs": "same"}, 0, "no cell has other outputs"),
        ("--fail-on-output-change", {"twin_outputs": "reshaped"}, 1, "other names or shapes"),
        ("--fail-on-output-change", {}, 3, "Outputs: not compared."),
        ("--fail-slower-than=10%", {"new_mb": 900.0, "twin_outputs": "reshaped"}, 0, "Passed"),
        ("--fail-slower-than=10%", {"new_ms": 10.3}, 0, "2 under the limit"),
        ("--fail-slower-than=10%", {"new_ms": 11}, 3, "raise measure.max_seconds"),
    ],
)
def test_each_limit_decides_by_itself(here, repo, flag, new, code, said):
    folder = made_up(repo, "sweep", **{"new_ms": 10} | new)
    assert said in here("compare", folder, flag, code=code).text


@pytest.mark.parametrize("new_ms", [10, 20])
def test_a_commit_that_raced_itself_neither_passes_nor_fails(here, repo, new_ms):
    clean = {"git_commit": "a" * 40, "git_dirty": "false", "module_digest": "1"}
    folder = made_up(repo, "same", new_ms, old_facts=clean, facts=clean)
    said = "Cannot tell: both sides are commit aaaaaaaaaaaa, so no change was measured."
    done = here("compare", folder, "--fail-slower-than=10%", code=3)
    assert said in done.text and done.out.count("unsure") == 2
    assert said in here("compare", folder).text
    for tag, value in {"git_commit": "b" * 40, "git_dirty": "true", "module_digest": "2"}.items():
        folder = made_up(repo, tag, new_ms, old_facts=clean, facts=clean | {tag: value})
        here("compare", folder, "--fail-slower-than=10%", code=int(new_ms == 20))


@pytest.mark.slow
def test_the_json_has_what_github_action_benchmark_reads_under_names_that_stay(here, repo):
    def entries(*names, code=0):
        done = here("compare", *names, "--format=json", "--fail-slower-than=10%", code=code)
        return json.loads(done.out)

    found, slower = entries(made_up(repo, "a", 10)), entries(made_up(repo, "b", 20), code=1)
    names = [f"net:build {n} x 128 torch-eager{more}" for n in (1, 2) for more in ("", " peak")]
    assert [one["name"] for one in found] == [one["name"] for one in slower] == names
    assert [one["value"] for one in slower] == pytest.approx([20, 500] * 2, rel=0.01)
    assert [one["unit"] for one in slower] == ["ms", "MB"] * 2
    assert slower[0].keys() == {"name", "unit", "value", "range", "extra"}
    assert {*names} < {one["name"] for one in entries("a", "b", code=3)}
    assert entries(made_up(repo, "c", "error"), code=1) == []
    assert "needs one sweep" in here("compare", "a", "b", "--fail-on-output-change", code=2).text


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("OWN", "gate takes one ref."),
        ("main other OWN", "not main and other"),
        ("main model=gpt2", "gate races your own code"),
        ("main OWN git_ref=main", "gate takes no git_ref"),
        ("main OWN measure.threshold=5%", "--fail-slower-than sets it"),
        ("main OWN --fail-slower-than=10", "with its sign"),
        ("main OWN --fail-larger-than=10", "such as 50MB"),
        ("mian OWN", "knows no commit mian"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(here, repo, words, told):
    repo.commit({"net.py": ""})
    assert told in here("gate", *words.replace("OWN", " ".join(OWN)).split(), code=2).text
    assert not here.sweeps()
