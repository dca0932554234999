"""The wheel, outside the checkout, beside nothing but what one of its extras asks for."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from place import ROOT, scripted
from probe import TRANSFORMERS_4

from duelbench.version import __version__

TINY = ("model=tiny-bert", "seq_len=8", "measure.samples=6", "measure.warmup=1", "threads=1")
PACKAGES_FOR_4 = Path(sysconfig.get_path("purelib", vars={"base": Path(TRANSFORMERS_4).parents[1]}))
#: A sweep that needs what the extra brings.
SWEEPS = {
    "torch": (*TINY, "framework=torch"),
    "torchao": (*TINY, "dtype=int8"),
    "tf": (*TINY, "framework=tf"),
    "tensorflow": (*TINY, "framework=tf"),
    "keras": (*TINY, "framework=keras"),
    "jax": (*TINY, "framework=jax"),
    "ort": (*TINY, "framework=ort"),
    "genai": (*TINY[1:], "model=tiny-llama", "framework=ort", "task=generate", "new_tokens=2"),
    "openvino": (*TINY, "framework=openvino"),
    "slurm": scripted("hydra/launcher=submitit_local"),
    "joblib": scripted("hydra/launcher=joblib"),
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    command = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target=wheel",
        f"--directory={folder}",
    ]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    (file,) = folder.glob("*.whl")
    return file


def needed_by(own, extra):
    """The installed packages that pip would bring, which must be of versions that it would take."""
    places = [*([str(PACKAGES_FOR_4)] if extra == "tf" else []), *sys.path]

    def installed(name):
        return next(iter(importlib.metadata.distributions(name=name, path=places)))

    found, seen, waiting = {}, set(), [(own, ""), (own, extra)]
    while waiting:
        package, asked = waiting.pop()
        if (package.name, asked) in seen:
            continue
        seen.add((package.name, asked))
        for wish in map(Requirement, package.requires or ()):
            if not wish.marker or wish.marker.evaluate({"extra": asked}):
                other = own if wish.name == own.name else installed(wish.name)
                assert wish.specifier.contains(other.version, prereleases=True), wish
                found |= {} if other is own else {other.name: other}
                waiting += [(other, name) for name in ("", *wish.extras)]
    return found.values()


def environment_with(wheel, extra, folder):
    """Its dependencies are links to those that are installed here, which saves many minutes."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", f"--python={folder}"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", wheel], check=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (own,) = importlib.metadata.distributions(path=[str(site)])
    for package in needed_by(own, extra):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
    return folder / "bin/duelbench"


def test_every_extra_is_tried():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert SWEEPS.keys() == project["optional-dependencies"].keys() - {"dev"}


@pytest.mark.slow
def test_it_holds_every_file_of_the_package_and_every_preset(wheel):
    wanted = {
        f"{place}/{file.relative_to(ROOT / source)}"
        for source, place in (("src/duelbench", "duelbench"), ("conf", "duelbench/conf"))
        for file in (ROOT / source).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


def run_in(here, program, *arguments):
    return subprocess.run(
        [program, *arguments],
        cwd=here.folder,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests/support/quick")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def add_transformers_4(here, program):
    """pip may download nothing. So it fails, until links to installed packages stand in."""
    command = "add-transformers4", "--pip-args=--no-index"
    assert "pip could not install" in run_in(here, program, *command).stdout
    (site,) = here.folder.glob("environment-transformers4/lib/*/site-packages")
    for package in PACKAGES_FOR_4.iterdir():
        if not (site / package.name).exists():
            (site / package.name).symlink_to(package)
    done = run_in(here, program, *command)
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("extra", SWEEPS)
def test_each_extra_alone_runs_a_sweep(wheel, extra, here):
    program = environment_with(wheel, extra, here.folder / "environment")
    if extra == "tensorflow":
        shutil.copy("mlflow.db", "other.db")
        elsewhere = "mlflow.tracking_uri=sqlite:///other.db", f"lock_dir={here.folder}/locks"
        refused = run_in(here, program, *SWEEPS[extra], *elsewhere)
        assert "run `duelbench add-transformers4`" in " ".join(refused.stdout.split())
        shutil.rmtree(here.folder / "multirun")
        add_transformers_4(here, program)
    done = run_in(here, program, *SWEEPS[extra], f"lock_dir={here.folder}/locks")
    assert done.returncode == 0, done.stdout
    (run,) = here.runs()
    assert run.data.tags["status"] == "ok"
    assert run.data.params["python"].startswith(str(here.folder))
    assert len(list(here.folder.glob("multirun/*/*/report.html"))) == 1


@pytest.mark.slow
def test_the_cure_for_a_missing_extra_needs_no_checkout(wheel, here):
    program = environment_with(wheel, "joblib", here.folder / "environment")
    run_in(here, program, *SWEEPS["ort"], f"lock_dir={here.folder}/locks")
    (run,) = here.runs()
    cure = f"run: {program.with_name('python')} -m pip install 'duelbench[ort]=={__version__}'"
    assert run.data.tags["status"] == "unavailable" and run.data.tags["reason"].endswith(cure)
