"""Sweeps on a real Slurm of two nodes, started as a user would, and checked in the MLflow store.

python benchmarks/cluster.py [--only SCENARIO] [--keep FOLDER], as root. See private_slurm.py for
what it needs. The nodes share this machine's cores, so the timings mean nothing.
"""

import argparse
import contextlib
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
from harness import ROOT, RUN, cells_in, timed, workspace
from mlflow.entities import Run
from private_slurm import NODES, Node, become_submitter, printed_by, slurm, wait_until

from duelbench.portable.processor import safe_weight_bits
from duelbench.store.folder.sweep_folder import open_sweep
from duelbench.store.mlflow.connection import connect
from duelbench.sweep.launchers.order import Order

GRID = ("model=tiny-bert,tiny-gpt2", "framework=torch,tf", "batch=1,2,4", "seq_len=16")
#: A precision out of reach makes each workload last long enough to be interrupted.
SLOWLY = ("measure.max_seconds=1.5", "measure.precision=0.0001", "hydra/launcher=slurm")
#: Each job takes a whole node, so under these settings a sweep's jobs run one after another.
SETTINGS = (*SLOWLY, "hydra.launcher.exclude=node2")
QUICKLY = ("measure.samples=6", "measure.processes=1", "threads=1", "hydra/launcher=slurm")
ON_ROWS = ("task=predict", "data=rows.csv")
#: Two folders with the same weights are two jobs, which need the same graphs.
TWO_COPIES = "checkpoint=models/classifier,models/copy"
NET = """\
import torch
from sizes import WIDTH


def shallow():
    return torch.nn.Linear(WIDTH, 8)


def deep():
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8))


def example(batch, seq_len):
    return (torch.randn(batch, seq_len, WIDTH),)
"""

_submitters: list["subprocess.Popen[str]"] = []


def check(claim: str, holds: object) -> None:
    """Print the claim, and end the script unless it holds."""
    if not holds:
        raise SystemExit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


def start(place: Path, *arguments: str) -> "subprocess.Popen[str]":
    """Start duelbench in that folder, and return without waiting for it."""
    driver = subprocess.Popen([*RUN, *arguments], cwd=place, text=True, stdout=subprocess.DEVNULL)
    _submitters.append(driver)
    return driver


@contextlib.contextmanager
def ending_submitters() -> Iterator[None]:
    """Afterwards, end whatever ``start`` started and a failed check has left running."""
    try:
        yield
    finally:
        for driver in _submitters:
            driver.kill()
            driver.wait()


def running_job() -> str:
    """Wait until a job runs, and return its id."""
    return wait_until(lambda: printed_by("squeue", "-h", "-r", "-t", "R", "-o", "%i"), "a job")


def orders_in(sweep: Path) -> list[int]:
    """How many workloads each job was given."""
    orders = sorted(sweep.glob("jobs/*/*.json"))
    return [len(Order(path).read()[0]) for path in orders]


def workloads_in(sweep: Path) -> int:
    """Return how many workloads have their results."""
    return len(list(sweep.glob("results/*[0-9a-f]")))


def runs_of(sweep: Path) -> list[Run]:
    """Return the runs of the sweep's cells, from the store beside its folder."""
    client = connect(f"sqlite:///{sweep.parent}/mlflow.db", create=False)
    experiment = client.get_experiment_by_name("duelbench").experiment_id
    runs = client.search_runs([experiment], f"tags.sweep = '{open_sweep(sweep).id}'")
    return [run for run in runs if "status" in run.data.tags]


def tags_in(runs: Sequence[Run], name: str) -> set[str | None]:
    """Return the values that these runs have for one tag."""
    return {run.data.tags.get(name) for run in runs}


def wait_for_idle_nodes() -> None:
    """Wait until both nodes are free, so that two jobs start at once."""
    wait_until(lambda: printed_by("sinfo", "-h", "-o", "%t") == "idle", "idle nodes")


def checked_runs(sweep: Path, cells: int) -> list[Run]:
    """Return the sweep's runs, after checking their number, their statuses and their nodes."""
    runs = runs_of(sweep)
    is_whole = len(runs) == len(tags_in(runs, "cell_id")) == cells
    check(f"{sweep.name}: {cells} cells, all ok", is_whole and tags_in(runs, "status") == {"ok"})
    check(f"{sweep.name}: its jobs ran on both nodes", tags_in(runs, "host") == set(NODES))
    return runs


def sweep_on_both_nodes(sweep: Path, *arguments: str, cells: int) -> list[Run]:
    """Run a quick sweep of two jobs from the folder above ``sweep``, and return its runs."""
    wait_for_idle_nodes()
    timed([*RUN, *QUICKLY, *arguments, f"hydra.sweep.dir={sweep.name}"], sweep.parent)
    return checked_runs(sweep, cells)


def output_of_failure(place: Path, *arguments: str | Path) -> str:
    """Run duelbench in that folder, demand the exit code 1, and return all that it printed."""
    done = subprocess.run([*RUN, *arguments], cwd=place, capture_output=True, text=True)
    if done.returncode != 1:
        raise SystemExit(f"{arguments} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def write_project(place: Path) -> None:
    """Write a user's files: tiny checkpoints, rows for them, and a module in a git repository."""
    (place / "models").mkdir()
    timed([sys.executable, ROOT / "tests/support/tiny_heads.py", place / "models"], place)
    shutil.copytree(place / "models/classifier", place / "models/copy")
    vocabulary = (place / "models/vocab.txt").read_text().split()
    words = [word for word in vocabulary if word.isalpha()]
    rows = [" ".join(words[first : first + 2 + first % 7]) for first in range(30)]
    (place / "rows.csv").write_text("\n".join(["text", *rows]))
    (place / "net.py").write_text(NET)
    (place / "sizes.py").write_text("WIDTH = 16\n")
    author = ("-c", "user.name=duelbench", "-c", "user.email=duelbench@localhost")
    for arguments in (["init"], ["add", "net.py", "sizes.py"], [*author, "commit", "-m", "Begin"]):
        timed(["git", *arguments], place)


@contextlib.contextmanager
def older_processor(node: Node, place: Path) -> Iterator[None]:
    """Have the node's /proc/cpuinfo show another name, and no VNNI."""
    without_vnni = re.sub(r" \w+_vnni\b", "", Path("/proc/cpuinfo").read_text())
    renamed = re.sub(r"(?m)^model name.*\n", "", without_vnni)
    (place / "cpuinfo").write_text(f"model name : Older\n{renamed}")
    node.run("mount", "--bind", place / "cpuinfo", "/proc/cpuinfo")
    try:
        yield
    finally:
        node.run("umount", "--lazy", "/proc/cpuinfo")


def is_a_build_awaited(cache: Path) -> bool:
    """Return whether a process waits for the lock of one of the cache's exports."""
    inodes = [f":{lock.stat().st_ino} " for lock in cache.glob("graphs/onnx-*.lock")]
    waiting = [line for line in Path("/proc/locks").read_text().splitlines() if "->" in line]
    return any(inode in line for line in waiting for inode in inodes)


def cancel_and_resume(place: Path, _nodes: Sequence[Node]) -> None:
    """Cancel a job, kill the submitter, and resume each time."""
    sweep = place / "cancelled"
    driver = start(place, *GRID, *SETTINGS, f"hydra.sweep.dir={sweep}")
    job = running_job()
    check(
        "a job has its node to itself",
        "OverSubscribe=NO" in printed_by("scontrol", "show", "job", job),
    )
    wait_until(lambda: workloads_in(sweep), "a first result")
    printed_by("scancel", job)
    check("a cancelled job ends the sweep with 1", driver.wait(300) == 1)
    check("the other heat finished, and the first kept a workload", workloads_in(sweep) == 4)

    driver = start(place, "resume", str(sweep))
    running_job()
    driver.kill()
    driver.wait()
    refusal = subprocess.run([*RUN, "resume", sweep, "hydra/launcher=basic"], capture_output=True)
    check("no other launcher starts beside a living job", b"still measuring" in refusal.stderr)
    timed([*RUN, "resume", sweep], place)
    check("two resumes submitted one job, for what was missing", orders_in(sweep) == [3, 3, 2])
    runs = runs_of(sweep)
    check("each cell has one run", len(runs) == len({r.data.tags["cell_id"] for r in runs}) == 12)
    check("all are ok", {run.data.tags["status"] for run in runs} == {"ok"})
    check(
        "all cores were used", {r.data.params["threads"] for r in runs} == {str(psutil.cpu_count())}
    )


def kill_and_interrupt(place: Path, _nodes: Sequence[Node]) -> None:
    """Kill a job outright, and stop a submitter."""
    driver = start(place, "model=tiny-bert", *SETTINGS, f"hydra.sweep.dir={place}/killed")
    job = running_job()
    wait_until((place / "killed/jobs/0/0.log").exists, "the job to begin")
    printed_by("scancel", "--signal=KILL", "--full", job)
    check("a job that is killed outright does not hang the sweep", driver.wait(120) == 1)

    driver = start(place, *GRID, *SETTINGS, f"hydra.sweep.dir={place}/interrupted")
    running_job()
    driver.send_signal(signal.SIGTERM)
    driver.wait(120)
    wait_until(lambda: not printed_by("squeue", "-h"), "an empty queue", 60)
    check("stopping the submitter cancels its jobs", not workloads_in(place / "interrupted"))


def allocations(place: Path, _nodes: Sequence[Node]) -> None:
    """Ask for CPUs, memory, a GPU and a partition that does not exist."""
    small = ("hydra.launcher.cpus_per_task=1", "hydra.launcher.mem_gb=2")
    grid = ("model=tiny-bert", "batch=1,3000", "seq_len=512", "measure.samples=5")
    timed([*RUN, *grid, "hydra/launcher=submitit_slurm", *small, "hydra.sweep.dir=small"], place)
    fits, large = (cell.result for cell in cells_in(place / "small"))
    check("one CPU gives one thread", (fits.status, fits.params["threads"]) == ("ok", "1"))
    check("a cell beyond the job's memory is oom", large.status == "oom")

    timed([*RUN, "model=tiny-bert", *SETTINGS, small[1], "hydra.sweep.dir=less"], place)
    latest = printed_by("scontrol", "--oneliner", "show", "job").splitlines()[-1]
    check("mem_gb holds under the slurm preset", "MinMemoryNode=2G" in latest)

    timed([*RUN, "model=tiny-bert", "device=cuda", *SETTINGS, "hydra.sweep.dir=gpu"], place, 1)
    latest = printed_by("scontrol", "--oneliner", "show", "job").splitlines()[-1]
    check("device=cuda asks for a GPU", "gpu:1" in latest)

    wrong = [*RUN, *SETTINGS, "hydra.launcher.partition=nowhere"]
    refusal = subprocess.run(wrong, cwd=place, capture_output=True, text=True)
    check("Slurm's refusal is shown", refusal.returncode == 2 and "nowhere" in refusal.stderr)


def own_data(place: Path, nodes: Sequence[Node]) -> None:
    """Race two checkpoints on rows that are named by a relative path."""
    grid = ("checkpoint=models/classifier,models/embedder", "framework=torch,ort")
    runs = sweep_on_both_nodes(
        place / "data", *grid, *ON_ROWS, f"cache_dir={place}/data-cache", cells=4
    )
    engines = [run.data.metrics for run in runs if run.data.params["framework"] == "ort"]
    check(
        "ONNX Runtime agrees on all 30 rows",
        [(round(of["agreement"], 4), of["agreement_rows"]) for of in engines] == [(1, 30)] * 2,
    )
    libraries = {str(code).partition("(")[0] for code in tags_in(runs, "verified_against")}
    check(
        f"each model was checked against its own library: {sorted(libraries)}",
        libraries == {"pipeline", "SentenceTransformer.encode"},
    )
    for node in nodes:
        locks = [lock.name for lock in node.path("/tmp/duelbench-locks").glob("*-cpu.lock")]
        check(f"{node.name} has only its own lock for timing", locks == [f"{node.name}-cpu.lock"])


def unseen_files(place: Path, nodes: Sequence[Node]) -> None:
    """Name files that only the submitter has, and then give them to the nodes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        local = Path(folder)
        shutil.copy(place / "rows.csv", local)
        shutil.copy(place / "net.py", local)
        shutil.copytree(place / "models/classifier", local / "model")
        data = f"data={local}/rows.csv"
        for named, others in {
            data: (TWO_COPIES, "task=predict"),
            f"checkpoint={local}/model": ON_ROWS,
            f"module_dir={local}": ("module=net:deep", "inputs=net:example"),
        }.items():
            sweep = place / f"unseen-{named.partition('=')[0]}"
            said = output_of_failure(place, *QUICKLY, named, *others, f"hydra.sweep.dir={sweep}")
            check(f"a node says that it cannot see {named}", f"cannot see {named}" in said)
            check("and no cell counts as finished", not runs_of(sweep))

        quick_one = (*QUICKLY, "model=tiny-bert")
        said = output_of_failure(place, *quick_one, f"hydra.sweep.dir={local}/sweep")
        check(
            "a sweep's folder that no node sees is named",
            f"cannot see or write {local}/sweep" in said,
        )
        said = output_of_failure(local, *quick_one, f"hydra.sweep.dir={place}/from-local")
        check(
            "a working folder that no node sees is named",
            f"cannot see the working folder {local}" in said,
        )

        for node in nodes:
            shutil.copytree(local, node.path(local))
        wait_for_idle_nodes()
        timed([*RUN, "resume", "unseen-data"], place)
        checked_runs(place / "unseen-data", cells=2)


def shared_cache(place: Path, nodes: Sequence[Node]) -> None:
    """Have both nodes need the same graphs at once, then again, then on unlike processors."""
    cache = place / "cache"
    arguments = (TWO_COPIES, "framework=ort", "dtype=float32,int8", *ON_ROWS, f"cache_dir={cache}")
    wait_for_idle_nodes()
    driver = start(place, *QUICKLY, *arguments, "hydra.sweep.dir=cold")
    wait_until(lambda: is_a_build_awaited(cache), "one node to wait for the other's export")
    check("one node waited for the other's export, and the sweep ends well", driver.wait(300) == 0)
    cold = checked_runs(place / "cold", cells=4)
    states = [run.data.tags["graph_cache"] for run in cold]
    check("the graph was exported once", states.count("cold") == 1)
    check("both nodes ran the same two graphs", len(tags_in(cold, "graph_digest")) == 2)

    warm = sweep_on_both_nodes(place / "warm", *arguments, cells=4)
    check("a second sweep builds nothing", tags_in(warm, "graph_cache") == {"warm"})

    if safe_weight_bits() == 7 or platform.machine() != "x86_64":
        print("skipped: this processor has no VNNI to hide from one node", flush=True)
        return
    with older_processor(nodes[1], place):
        mixed = sweep_on_both_nodes(place / "mixed", *arguments, cells=4)
    found = {
        (tags["host"], tags.get("int8_weight_bits"), tags["graph_cache"])
        for tags in (run.data.tags for run in mixed)
    }
    in_floats = {(node, None, "warm") for node in NODES}
    check(
        "a node without VNNI shares the export, but quantises its own graph",
        found == in_floats | {("node1", "8", "warm"), ("node2", "7", "partly warm")},
    )


def local_cache(place: Path, nodes: Sequence[Node]) -> None:
    """Keep the graphs on each node's own disk."""
    cache = Path("/var/tmp", f"duelbench-cluster-{os.getpid()}")
    grid = (TWO_COPIES, "framework=openvino", f"cache_dir={cache}")
    runs = sweep_on_both_nodes(place / "local", *grid, *ON_ROWS, cells=2)
    check("each node built its own graph", tags_in(runs, "graph_cache") == {"cold"})
    (graph_id,) = tags_in(runs, "graph_id")
    check("and keeps it", all(node.path(f"{cache}/graphs/{graph_id}").is_dir() for node in nodes))
    check("the submitter has no such cache", not cache.exists())


def own_module(place: Path, _nodes: Sequence[Node]) -> None:
    """Race code in the working folder, as it is there and as it was committed."""
    grid = ("module=net:shallow,net:deep", "framework=torch,ort", "git_ref=HEAD,.")
    runs = sweep_on_both_nodes(place / "module", *grid, "inputs=net:example", "seq_len=4", cells=8)
    commit = printed_by("git", "-C", str(place), "rev-parse", "HEAD")
    check("each run has the commit", tags_in(runs, "git_commit") == {commit})
    check("the nodes built the user's two models", tags_in(runs, "parameters") == {"136", "808"})


def resume_on_another_node(place: Path, nodes: Sequence[Node]) -> None:
    """Kill the job on the first node part of the way, and have the second node finish its work."""
    sweep = place / "moved"
    wait_for_idle_nodes()
    grid = (TWO_COPIES, *ON_ROWS, "batch=1,2,4", "measure.processes=1")
    driver = start(place, *grid, *SLOWLY, f"hydra.sweep.dir={sweep}")

    def first_node_has_a_result() -> bool:
        return any(cell.result.facts["host"] == "node1" for cell in cells_in(sweep))

    wait_until(lambda: workloads_in(sweep) and first_node_has_a_result(), "a result from node1")
    job = printed_by("squeue", "-h", "-r", "--nodelist=node1", "-o", "%i")
    printed_by("scancel", "--signal=KILL", "--full", job)
    check("a killed job ends the sweep with 1", driver.wait(300) == 1)
    before = runs_of(sweep)
    hosts = [run.data.tags["host"] for run in before]
    check("the other node finished", hosts.count("node2") == 3 and hosts.count("node1") in (1, 2))
    check("the killed job's temporary files are gone", not list(sweep.glob("scratch/*")))

    with older_processor(nodes[1], place):
        said = output_of_failure(place, "resume", sweep, "hydra.launcher.exclude=node1")
    check("a node with another processor does not go on", "-> Older" in said)
    timed([*RUN, "resume", sweep], place)
    after = checked_runs(sweep, cells=6)
    kept = {run.info.run_id for run in before}
    added = [run for run in after if run.info.run_id not in kept]
    check("the earlier runs stay", len(added) == 6 - len(before))
    check("the other node measured the rest", tags_in(added, "host") == {"node2"})


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        cancel_and_resume,
        kill_and_interrupt,
        allocations,
        own_data,
        unseen_files,
        shared_cache,
        local_cache,
        own_module,
        resume_on_another_node,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SCENARIOS, action="append", help="run this scenario")
    parser.add_argument("--keep", type=Path, help="a new folder for the sweeps and Slurm's logs")
    options = parser.parse_args()
    become_submitter()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it too cleans up
    os.environ["HF_HUB_OFFLINE"] = "1"
    with workspace(options.keep) as place:
        project = place / "project"
        project.mkdir()
        write_project(project)
        shared = [place, ROOT, Path(sys.prefix), Path(sys.base_prefix)]
        with slurm(place / "slurm", shared) as nodes, ending_submitters():
            for name in options.only or SCENARIOS:
                print(f"\n{name}", flush=True)
                SCENARIOS[name](project, nodes)


if __name__ == "__main__":
    main()
