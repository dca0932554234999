"""A private one-node Slurm without accounting, for as long as a ``with`` block lasts.

Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
"""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "unshare", "ip")
_RESTARTED = "ONE_NODE_SLURM_PID"
_CONFIG = """\
ClusterName=duelbench
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cpus} RealMemory={memory_mib} Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def enter_private_network() -> None:
    """Start this script again with only a loopback interface, which no other host can reach."""
    if os.geteuid() or not all(map(shutil.which, _PROGRAMS)):
        raise SystemExit(f"Run this as root, with these installed: {', '.join(_PROGRAMS)}")
    if os.environ.pop(_RESTARTED, None) != str(os.getpid()):
        command = ["unshare", "--net", "--uts", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {_RESTARTED: str(os.getpid())})
    socket.sethostname("localhost")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # With 127.0.0.1 alone, the resolver believes that there is no IPv4.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)


def wait_until(condition: Callable[[], T], what: str, seconds: float = 300) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SystemExit(f"waited {seconds:g} s in vain for {what}")
        time.sleep(0.1)
    return value


def printed_by(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@contextlib.contextmanager
def slurm(folder: Path) -> Iterator[None]:
    """Its one GPU is a name without a card: enough to be asked for and granted."""
    (folder / "state").mkdir(parents=True)
    memory_mib = psutil.virtual_memory().total // 2**20 * 3 // 4
    config = _CONFIG.format(folder=folder, cpus=os.cpu_count(), memory_mib=memory_mib)
    (folder / "slurm.conf").write_text(config)
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    munge_files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with contextlib.ExitStack() as stack:

        def start(*command: str) -> None:
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge_files)
        wait_until((folder / "munge.socket").exists, "munged", 30)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: printed_by("sinfo", "-h", "-o", "%t") == "idle", "an idle node", 60)
        try:
            yield
        finally:
            printed_by("scancel", "--partition=all")
            wait_until(lambda: not printed_by("squeue", "-h"), "the queue to empty", 90)
