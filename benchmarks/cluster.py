"""Sweeps on a real Slurm: cancel a job, kill one, lose the submitter, and resume each time.

python benchmarks/cluster.py [--keep FOLDER], as root; see one_node_slurm.py for what it needs.
"""

import argparse
import signal
import subprocess
from pathlib import Path

import psutil
from harness import RUN, cells_in, timed, workspace
from one_node_slurm import enter_private_network, printed_by, slurm, wait_until

from duelbench.store.mlflow.connection import connect
from duelbench.sweep.launchers.order import Order

GRID = ("model=tiny-bert,tiny-gpt2", "framework=torch,tf", "batch=1,2,4", "seq_len=16")
#: A precision out of reach makes each workload last long enough to be interrupted.
SETTINGS = ("measure.max_seconds=1.5", "measure.precision=0.0001", "hydra/launcher=slurm")


def check(claim: str, holds: object) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


def start(place: Path, *arguments: str) -> "subprocess.Popen[str]":
    return subprocess.Popen([*RUN, *arguments], cwd=place, text=True, stdout=subprocess.DEVNULL)


def running_job() -> str:
    return wait_until(lambda: printed_by("squeue", "-h", "-r", "-t", "R", "-o", "%i"), "a job")


def orders_in(sweep: Path) -> list[int]:
    """How many workloads each job was given."""
    orders = sorted(sweep.glob("jobs/*/*.json"))
    return [len(Order(path).read()[0]) for path in orders]


def workloads_in(sweep: Path) -> int:
    return len(list(sweep.glob("results/*[0-9a-f]")))


def cancel_and_resume(place: Path) -> None:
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
    client = connect(f"sqlite:///{place}/mlflow.db", create=False)
    experiment = client.get_experiment_by_name("duelbench").experiment_id
    runs = [run for run in client.search_runs([experiment]) if "status" in run.data.tags]
    check("each cell has one run", len(runs) == len({r.data.tags["cell_id"] for r in runs}) == 12)
    check("all are ok", {run.data.tags["status"] for run in runs} == {"ok"})
    check(
        "all cores were used", {r.data.params["threads"] for r in runs} == {str(psutil.cpu_count())}
    )


def kill_and_interrupt(place: Path) -> None:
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


def allocations(place: Path) -> None:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder for the sweeps and Slurm's logs")
    options = parser.parse_args()
    enter_private_network()
    with workspace(options.keep) as place, slurm(place / "slurm"):
        for scenario in (cancel_and_resume, kill_and_interrupt, allocations):
            scenario(place)


if __name__ == "__main__":
    main()
