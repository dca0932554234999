"""A commit's files, and that a worker imports and reads those and no others."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import yaml
from own_code import KERNEL, OWN, Repository, compiled
from place import ROOT
from safetensors.numpy import save_file

from duelbench.config.planning import plan_sweep
from duelbench.core import repository
from duelbench.measure.workers.checkouts import Checkouts

#: What a worker does with a module, less the framework.
WORKER = """
import json, sys
from duelbench.protocol.job import Job
from duelbench.worker.usercode.code import Code
from duelbench.worker.process.errors import describe

exec(sys.argv[2])
try:
    code = Code(job := Job(backend="", mode="", scratch="", **json.loads(sys.argv[1])))
    told = {"built": code.built(code.function(job.module)), **code.facts()}
    told["notes"] = code.borrowing.notes
except Exception as error:
    told = describe(error, None)
print(json.dumps(told))
"""
USES_LIBRARY = "import library.part\ndef build(): return library.part.VERSION\n"
#: As setuptools installs a project whose packages are not in one folder.
EDITABLE_FINDER = """
import importlib.util
class Finder:
    def find_spec(name, path, target=None):
        if name.partition(".")[0] == "library":
            file = {home!r} + "/" + (name.partition(".")[2] or "__init__") + ".py"
            return importlib.util.spec_from_file_location(name, file)
sys.meta_path.insert({place}, Finder)
"""


@pytest.fixture
def repo(tmp_path, monkeypatch):
    found = Repository(tmp_path / "a team's répo")
    monkeypatch.chdir(found.folder)
    return found


def built(repo, ref, before="", *more):
    (cell,) = plan_sweep([*OWN, f"git_ref={ref}", *more]).plan.cells
    (scratch := repo.folder / "multirun" / "scratch").mkdir(parents=True, exist_ok=True)
    (checkouts := Checkouts(scratch)).make(cell)
    job = checkouts.folders_of(cell) | {"git_ref": ref}
    job |= {name: getattr(cell.workload, name) for name in ("module", "module_dir")}
    variables = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    command = [sys.executable, "-P", "-c", WORKER, json.dumps(job), before]
    return json.loads(subprocess.check_output(command, env=variables))


def with_library(repo, home):
    files = {"net.py": USES_LIBRARY, f"{home}/__init__.py": ""}
    repo.commit(files | {f"{home}/part.py": "VERSION = 'old'"})
    repo.write({f"{home}/part.py": "VERSION = 'new'"})


@pytest.mark.slow
@pytest.mark.parametrize("way", ["flat", "src", "path", "first finder", "last finder", "links"])
def test_each_side_gets_its_own_code_however_the_working_tree_is_installed(repo, way):
    home = {"flat": "library", "src": "src/library"}.get(way, "python/library")
    with_library(repo, home)
    before = f"sys.path.append({str(repo.folder / 'python')!r})" * (way == "path")
    if way.endswith("finder"):
        before = EDITABLE_FINDER.format(home=str(repo.folder / home), place=9 * ("last" in way))
    if way == "links":  # setuptools' strict mode
        repo.write({".gitignore": "build/"})
        (links := repo.folder / "build/editable/library").mkdir(parents=True)
        for file in (repo.folder / home).iterdir():
            (links / file.name).symlink_to(file)
        before = f"sys.path.append({str(links.parent)!r})"
    old, new = built(repo, "main", before), built(repo, ".", before)
    assert (old["built"], old["module_origin"], old["notes"]) == ("old", "commit", [])
    assert (new["built"], new["module_origin"]) == ("new", "working tree")
    assert old["module_file"] == new["module_file"] == "net.py"
    assert old["module_digest"] != new["module_digest"]


@pytest.mark.slow
def test_the_same_code_has_the_same_digest_on_both_sides(repo):
    with_library(repo, "library")
    repo.commit({"library/part.py": "VERSION = 'new'"})
    repo.write({"unused.py": "1 / 0"})
    assert built(repo, "HEAD")["module_digest"] == built(repo, ".")["module_digest"]
    assert built(repo, "HEAD~1")["built"] == "old"


@pytest.mark.slow
@pytest.mark.parametrize("is_added", [False, True])
def test_a_file_that_the_commit_lacks_is_not_borrowed_from_the_working_tree(repo, is_added):
    repo.commit({"net.py": USES_LIBRARY})
    repo.write({"library/__init__.py": "", "library/part.py": "VERSION = 'new'"})
    if is_added:
        repo.git("add", "library")
    finder = EDITABLE_FINDER.format(home=str(repo.folder / "library"), place=9)
    told = built(repo, "main", finder)
    assert told["status"] == "error" and "main has no library/__init__.py" in told["reason"]
    assert 'File "main:net.py", line 1' in told["reason"]


@pytest.mark.slow
def test_code_that_is_loaded_by_its_path_in_the_working_tree_is_refused(repo):
    with_library(repo, "library")
    before = f"sys.path.append({str(repo.folder)!r}); import library.part"
    assert "was loaded from the working tree" in built(repo, "main", before)["reason"]


@pytest.mark.slow
def test_an_installed_copy_of_the_repository_is_refused_with_the_cure(repo, tmp_path):
    with_library(repo, "python/library")
    site = Repository(tmp_path / "site-packages")
    origin = {"url": (repo.folder / "python").as_uri(), "dir_info": {}}
    site.write({"library/__init__.py": "", "library/part.py": "VERSION = 'copy'"})
    record = {"RECORD": "library/part.py,,\n", "METADATA": "Name: team-library\n"}
    record["direct_url.json"] = json.dumps(origin)
    site.write({f"team_library-1.dist-info/{name}": text for name, text in record.items()})
    told = built(repo, "main", f"sys.path.append({str(site.folder)!r})")
    assert told["status"] == "unavailable"
    assert "install team-library with pip install -e" in told["reason"]


@pytest.mark.slow
def test_the_versions_of_the_libraries_that_the_code_imports_are_logged(repo):
    repo.commit({"net.py": "import csv, yaml, own\nbuild = list", "own.py": "__version__ = '1'"})
    versions = {name: text for name, text in built(repo, "main").items() if "version." in name}
    assert versions == {"version.yaml": yaml.__version__}


@pytest.mark.slow
def test_a_module_from_outside_the_repository_is_refused(repo):
    repo.commit({"net.py": ""})
    (cell,) = plan_sweep([*OWN, "git_ref=main"]).plan.cells
    assert cell.setup.git_commit == repo.git("rev-parse", "main")
    repo.commit({"net.py": "import sys, os; sys.modules['net'] = os; os.build = list"})
    assert "outside the repository" in built(repo, "main")["reason"]


@pytest.mark.slow
def test_an_extension_that_was_compiled_in_the_working_tree_cannot_stand_for_a_commit(repo):
    repo.commit({"net.py": "import kernel", ".gitignore": "*.so"})
    repo.write({"kernel.so": ""})
    assert "kernel.so was compiled from the working tree" in built(repo, "main")["reason"]


@pytest.mark.slow
def test_a_commit_has_its_own_files_and_shares_those_that_git_does_not_track(repo):
    code = """
        import generated
        def build():
            names = "config.txt", "weights/a.bin", "loose.bin", "skipped.txt"
            return [open(name).read() for name in names]
    """
    repo.commit({".gitignore": "weights/\ngenerated.py", "weights/README": "", "net.py": code})
    repo.commit({"config.txt": "old", "skipped.txt": "s", ".gitattributes": "sk* export-ignore"})
    repo.write({"config.txt": "new", "weights/a.bin": "a", "loose.bin": "b", "generated.py": ""})
    told = built(repo, "main")
    assert told["built"] == ["old", "a", "b", "s"]
    (note,) = told["notes"]
    assert note.startswith(
        "main read the working tree's generated.py, loose.bin, weights/a.bin, wh"
    )


@pytest.mark.slow
def test_weights_that_native_code_reads_are_named_and_what_is_only_written_is_not(repo):
    code = """
        from safetensors.numpy import load_file
        def build():
            print("built", file=open("run.log", "a"))
            return load_file("weights/a.safetensors")["w"].tolist()
    """
    repo.commit({"net.py": code, ".gitignore": "weights/"})
    repo.write({"weights/unread.bin": "", "run.log": ""})
    save_file({"w": np.ones(1)}, repo.folder / "weights/a.safetensors")
    (note,) = built(repo, "main")["notes"]
    assert note.startswith("main read the working tree's weights/a.safetensors, which")


@pytest.mark.slow
def test_a_changed_file_that_is_read_by_its_path_in_the_working_tree_is_refused(repo):
    code = f"def build(): return open({str(repo.folder / 'config.txt')!r}).read()"
    repo.commit({"net.py": code, "config.txt": "old"})
    assert built(repo, "main")["built"] == "old"
    repo.write({"config.txt": "new"})
    told = built(repo, "main")
    assert told["status"] == "unavailable" and told["reason"].startswith("config.txt was read")


#: By the way of loading: what ``build`` returns. HERE is the folder of its file.
LOADERS = {
    "ctypes": "ctypes.CDLL(HERE + '/out/libkernel.so').version()",
    "linked folder": "ctypes.CDLL(HERE + '/out/libkernel.so').version()",
    "closed again": "_ctypes.dlclose(ctypes.CDLL('out/libkernel.so')._handle)",
    "dependency": "ctypes.CDLL(os.environ['OUTER']).outer()",
    "LD_LIBRARY_PATH": "ctypes.CDLL('libkernel.so').version()",
    "LD_PRELOAD": "ctypes.CDLL(None).version()",
    "program": "subprocess.call('out/kernel')",
}


def with_loader(repo, returned):
    code = f"""
        import _ctypes, ctypes, os, subprocess, tempfile
        HERE = os.path.dirname(__file__)
        def build(): return {returned}
    """
    repo.commit({"net.py": code, ".gitignore": "out\n.venv"})


@pytest.mark.slow
@pytest.mark.parametrize("way", LOADERS)
def test_compiled_code_from_the_working_tree_cannot_stand_for_a_commit(
    repo, tmp_path, monkeypatch, way
):
    with_loader(repo, LOADERS[way])
    (link := tmp_path / "no-spaces").symlink_to(repo.folder)
    if way == "linked folder":
        (tmp_path / "builds").mkdir()
        (link / "out").symlink_to(tmp_path / "builds")
    library = compiled(KERNEL, link / "out/libkernel.so")
    if way == "dependency":
        source = "int version(void); int outer(void) { return version(); }"
        monkeypatch.setenv("OUTER", str(compiled(source, tmp_path / "libouter.so", library)))
    elif way == "program":
        compiled("int main(void) { return 0; }", link / "out/kernel")
    elif way.startswith("LD_"):
        monkeypatch.setenv(way, str(library if way == "LD_PRELOAD" else library.parent))
    told = built(repo, "main")
    assert told["status"] == "unavailable" and "python=OLD,NEW" in told["reason"]
    assert re.match(r"out/(libkernel\.so|kernel) is compiled code from the work", told["reason"])


@pytest.mark.slow
def test_a_library_that_pip_built_from_the_working_tree_is_refused(repo, tmp_path):
    site = Repository(tmp_path / "site-packages")
    with_loader(repo, f"ctypes.CDLL('{compiled(KERNEL, site.folder / 'libkernel.so')}').version()")
    origin = {"url": repo.folder.as_uri(), "dir_info": {"editable": True}}
    record = {"RECORD": "libkernel.so,,\n", "METADATA": "Name: team-kernels\n"}
    record["direct_url.json"] = json.dumps(origin)
    site.write({f"team_kernels-1.dist-info/{name}": text for name, text in record.items()})
    told = built(repo, "main", f"sys.path.append({str(site.folder)!r})")
    assert "install team-kernels from a separate clone of main" in told["reason"]


@pytest.mark.slow
def test_a_library_of_the_commit_or_of_an_environment_in_the_tree_is_no_obstacle(repo):
    names = "vendor/libkernel.so", ".venv/lib/libkernel.so", f"{repo.folder}/same/libkernel.so"
    with_loader(repo, f"[ctypes.CDLL(name).version() for name in {names!r}]")
    repo.write({".venv/pyvenv.cfg": ""})
    for name in names:
        compiled(KERNEL, repo.folder / name)
    repo.git("add", "vendor", "same")
    repo.git("commit", "--message=libraries")
    compiled(KERNEL.replace("1", "2"), repo.folder / names[0])
    old, new = built(repo, "main"), built(repo, ".")
    assert (old["built"], old["notes"], new["built"]) == ([1, 1, 1], [], [2, 1, 1])


@pytest.mark.slow
def test_a_submodule_and_a_subfolder_are_those_of_the_commit(repo, tmp_path):
    inner = Repository(tmp_path / "inner")
    inner.commit({"__init__.py": "", "part.py": "VERSION = 'old'"})
    repo.git("submodule", "add", inner.folder, "model/library")
    repo.commit({"model/net.py": USES_LIBRARY})
    repo.write({"model/library/part.py": "VERSION = 'new'"})
    sides = [built(repo, ref, "", "module_dir=model") for ref in ("main", ".")]
    assert [side["built"] for side in sides] == ["old", "new"]
    assert sides[0]["module_file"] == "model/net.py"


@pytest.mark.slow
def test_the_users_files_index_and_stash_stay_as_they_are(repo, monkeypatch):
    with_library(repo, "library")
    repo.git("stash")
    repo.write({"library/part.py": "VERSION = 'staged'"})
    repo.git("add", "library")
    repo.write({"library/part.py": "VERSION = 'new'", "net.py": USES_LIBRARY})
    repo.git("config", "core.splitIndex", "true")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")  # as in a hook
    before = repo.snapshot()
    assert [built(repo, ref)["built"] for ref in ("main", ".")] == ["old", "new"]
    assert repository.state_of(repo.folder).is_dirty
    assert {p: v for p, v in repo.snapshot().items() if "multirun" not in p.parts} == before
    assert "multirun" not in repo.git("status", "--short")
