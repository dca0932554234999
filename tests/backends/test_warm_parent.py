"""Exports and conversions are forked from one warm parent, and lose nothing by that."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import onnx
import psutil
import pytest
from own_code import NET, OWN, QUICKLY
from place import PRESETS, is_alive, scripted, wait_until

from duelbench.config.planning import plan_sweep
from duelbench.measure.host import machine
from duelbench.measure.workers import exporters

#: An exporter's module and a backend that calls it, neither of which needs a framework.
HELPING = """
import ctypes, os, signal, sys, threading, time
from pathlib import Path

from duelbench.worker.process import helpers
from scripted import Forked

FOLDER = Path(__file__).parent
helpers.exporter_of = lambda job: "helping"


def note(name):
    with open(FOLDER / name, "a") as file:
        print(os.getpid(), file=file)


def import_ahead():
    note("parents")
    exec(os.environ.get("AT_THE_IMPORT", ""))


def export(job):
    note("helpers")
    print("a word from the helper")
    if job.mode == "xla":
        exec(os.environ.get("IN_THE_HELPER", ""))
    is_forked = any("warm_parent" in word for word in sys.orig_argv)
    switch = os.environ["HF_HUB_DISABLE_TELEMETRY"]
    return {"is_forked": str(is_forked), "switch": switch, "cwd": os.getcwd()}


class Helped(Forked):
    can_fork = True

    def fetch(self):
        self.told = helpers.call(sys.executable, "helping.export", self.job)

    def facts(self):
        return super().facts() | self.told
"""
#: CUDA's driver, as far as ``nvidia.is_started`` asks it.
DRIVER = """
static int is_started;
int cuInit(int flags) { is_started = 1; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return is_started ? 0 : 3; }
"""


@pytest.fixture
def race(here, monkeypatch):
    """Runs a sweep of two setups whose workers each call one helper, as an engine's do."""
    (here.folder / "helping.py").write_text(HELPING)
    (here.folder / "framework").mkdir()
    (here.folder / "framework/helped.yaml").write_text(
        "name: helped\n_target_: helping.Helped\nmodes: {none: eager, xla: xla}"
    )
    monkeypatch.setenv("PYTHONPATH", f"{here.folder}:{PRESETS}:{os.environ['PYTHONPATH']}")
    monkeypatch.setattr(exporters, "declaration_of", lambda _: SimpleNamespace(is_exported=True))

    def run(*overrides, accelerator="none,xla", code=0, **script):
        setups = f"accelerator={accelerator}"
        grid = "framework=helped", setups, "measure.samples=2", *overrides
        here("--config-dir", here.folder, *scripted(*grid, **script), code=code)
        return [one.data.tags for one in here.runs()]

    return run


def pids_in(name):
    return list(map(int, Path(name).read_text().split()))


def assert_all_have_ended():
    started = [*pids_in("parents"), *(pids_in("helpers") if Path("helpers").exists() else ())]
    wait_until(lambda: not any(map(is_alive, started)), 10)


@pytest.mark.slow
def test_every_helper_comes_from_one_parent_and_prints_into_its_workers_log(here, race):
    told = [(tags["is_forked"], tags["switch"], tags["cwd"]) for tags in race()]
    assert told == [("True", "1", str(here.folder))] * 2
    assert len(set(pids_in("parents"))) == 1 and len(set(pids_in("helpers"))) == 2
    assert all("a word from the helper" in here.artifact(run, "worker.log") for run in here.runs())
    assert_all_have_ended()


@pytest.mark.slow
def test_workers_with_other_variables_do_not_share_a_parent(race):
    assert [tags["is_forked"] for tags in race("env.MINE=1,2")] == ["True"] * 4
    assert len(set(pids_in("parents"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("1 / 0", "error", "ZeroDivisionError"),
        ("ctypes.string_at(0)", "error", "ended with -11"),
        ("sys.exit(3)", "error", "ended with 1"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "oom", "as for lack of memory"),
        ("time.sleep(600)", "timeout", "measure.timeout"),
    ],
)
def test_a_helpers_fault_costs_its_own_cell_and_leaves_no_process(
    race, monkeypatch, fault, status, words
):
    monkeypatch.setenv("IN_THE_HELPER", fault)
    sound, hit = race("measure.timeout=8", code=status != "oom")
    assert (sound["status"], hit["status"]) == ("ok", status) and words in hit["reason"]
    assert_all_have_ended()


@pytest.mark.slow
def test_a_cell_whose_helper_dies_with_the_parent_is_tried_again_without_one(race, monkeypatch):
    """As when the kernel picks the parent for lack of memory."""
    kill = "os.kill(int((FOLDER / 'parents').read_text().split()[0]), 9); time.sleep(600)"
    monkeypatch.setenv("IN_THE_HELPER", f"if 'serve' in sys.orig_argv: {kill}")
    sound, hit = race()
    assert (sound["status"], hit["status"], hit["is_forked"]) == ("ok", "ok", "False")
    assert_all_have_ended()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "is_forked"),
    [
        ("raise ImportError", False),
        ("ctypes.string_at(0)", False),
        ("threading.Thread(target=time.sleep, args=[600], daemon=True).start()", False),
        ("ctypes.CDLL(FOLDER / 'libcuda.so.1').cuInit(0)", False),
        ("ctypes.CDLL(FOLDER / 'libcuda.so.1')", True),
    ],
    ids=["an error", "a crash", "a thread", "CUDA started", "CUDA only loaded"],
)
def test_a_parent_that_cannot_fork_safely_leaves_the_work_to_new_processes(
    race, monkeypatch, code, is_forked
):
    library = "-shared -fPIC -Wl,-soname,libcuda.so.1 -x c - -o libcuda.so.1"
    subprocess.run(["gcc", *library.split()], input=DRIVER, text=True, check=True)
    monkeypatch.setenv("AT_THE_IMPORT", code)
    told = [(tags["status"], tags["is_forked"]) for tags in race()]
    assert told == [("ok", str(is_forked))] * 2
    assert_all_have_ended()


@pytest.mark.slow
def test_imports_that_a_worker_gave_up_on_do_not_run_beside_the_next_cell(race, monkeypatch):
    monkeypatch.setenv("AT_THE_IMPORT", "time.sleep(600)")
    told = [(tags["status"], tags.get("is_forked")) for tags in race("measure.timeout=8", code=1)]
    assert told == [("timeout", None), ("ok", "False")]


@pytest.mark.slow
def test_the_parents_memory_never_makes_a_cell_oom(race, monkeypatch):
    """The machine is full for as long as the parent lives, once that has imported."""

    def available_bytes():
        is_full = Path("parents").exists() and any(map(is_alive, pids_in("parents")))
        return 0 if is_full else 10**10

    monkeypatch.setattr(machine, "available_bytes", available_bytes)
    (tags,) = race(accelerator="none", load_ms=600)
    assert (tags["status"], tags["is_forked"]) == ("ok", "False")


@pytest.mark.slow
def test_two_cells_that_fit_once_the_parent_has_gone_still_take_turns(race, monkeypatch):
    def available_bytes():
        is_second = Path("helpers").exists() and len(pids_in("helpers")) > 1
        return 0 if is_second and any(map(is_alive, pids_in("parents"))) else 10**10

    monkeypatch.setattr(machine, "available_bytes", available_bytes)
    assert [(tags["status"], tags["paired"]) for tags in race(load_ms=600)] == [("ok", "true")] * 2


@pytest.mark.slow
@pytest.mark.cold
def test_only_engines_get_a_parent_which_can_be_paused_and_stays_ended():
    torch, ort, openvino = plan_sweep(["framework=torch,ort,openvino"]).plan.cells
    before, group = set(machine.workers), exporters.Exporters()
    assert group.of(torch) is None and not group.are_alive
    assert group.of(ort) is group.of(openvino) and group.are_alive
    (parent,) = machine.workers - before
    with group.paused():
        wait_until(lambda: parent.status() == psutil.STATUS_STOPPED)
    wait_until(lambda: parent.status() != psutil.STATUS_STOPPED)
    group.end()
    assert not parent.is_running() and machine.workers == before and group.of(ort) is None


@pytest.mark.slow
@pytest.mark.cold
def test_a_forked_export_and_its_conversion_are_the_files_that_new_processes_write(
    here, monkeypatch
):
    def files_from(cache):
        grid = "model=tiny-bert framework=ort dtype=int8 seq_len=8 measure.samples=2"
        here(*grid.split(), f"cache_dir={cache}")
        found = Path(cache).glob("graphs/*/model.onnx")
        return {file.parent.name: weights_and_nodes_of(file) for file in found}

    were_alive, end = [], exporters.Exporter.end
    monkeypatch.setattr(
        exporters.Exporter, "end", lambda self: were_alive.append(self.is_alive) or end(self)
    )
    forked = files_from("forked")
    monkeypatch.setattr(exporters.Exporters, "of", lambda *_: None)
    assert files_from("new") == forked and len(forked) == 2
    assert were_alive == [True]  # so the real imports left it safe to fork


def weights_and_nodes_of(file):
    """Less the exporter's notes on each node, which hold Python's stack."""
    graph = onnx.load(file).graph
    nodes = [(one.op_type, [*one.input], [*one.output], [*one.attribute]) for one in graph.node]
    return nodes, [(one.name, one.raw_data) for one in graph.initializer]


@pytest.mark.slow
def test_a_users_module_finds_no_transformers_in_its_helper(here):
    """Its code may set that library's variables before it imports it."""
    check = "import sys\nassert 'transformers' not in sys.modules\n"
    (here.folder / "net.py").write_text(check + NET)
    here(*OWN, *QUICKLY, "framework=ort", "dtype=float32,int8")
    assert here.statuses() == ["ok", "ok"]
