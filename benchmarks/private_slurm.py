"""A private Slurm of two nodes on this machine, for as long as a ``with`` block lasts.

Each node has its own network interface, host name, process ids, /tmp, /var/tmp and /dev/shm. A
bridge joins the nodes to the submitter, which has a network namespace of its own too, so nothing
listens on the machine's interfaces. There is no accounting.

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
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")
SUBMITTER = "login"
NODES = ("node1", "node2")
#: What is written into these folders on one host is not seen on the others.
LOCAL_FOLDERS = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))

_ADDRESSES = {SUBMITTER: "10.0.0.1", "node1": "10.0.0.11", "node2": "10.0.0.12"}
_BRIDGE = "cluster"
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "setpriv", "ip")
_NODE_NAMESPACES = ("--net", "--uts", "--mount", "--ipc", "--pid")
_RESTARTED = "PRIVATE_SLURM_PID"
#: A node's first process. It reaps orphans, and ends when its input closes, as that does when this
#: script dies. The kernel then ends the node's other processes, and drops its mounts and network.
_NODE_INIT = "echo ready; cat; exit"
_CONFIG = """\
ClusterName=duelbench
SlurmctldHost={submitter}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
GresTypes=gpu
NodeName={nodes} CPUs={cpus} RealMemory={memory_mib} Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@dataclass(frozen=True)
class Node:
    """One host of the cluster."""

    name: str
    init_pid: int  # of its first process, as the submitter sees it

    def command(self, *words: str | Path) -> list[str]:
        """Return the command line that runs a program on this node."""
        return ["nsenter", f"--target={self.init_pid}", *_NODE_NAMESPACES, *map(str, words)]

    def run(self, *words: str | Path) -> None:
        """Run a program on this node, and raise if it fails."""
        _run(*self.command(*words))

    def path(self, path: str | Path) -> Path:
        """Return where the submitter finds what this node has at that absolute path."""
        return Path(f"/proc/{self.init_pid}/root{path}")


def become_submitter() -> None:
    """Start this script again with its own network, host name and mounts."""
    if os.geteuid() or not all(map(shutil.which, _PROGRAMS)):
        raise SystemExit(f"Run this as root, with these installed: {', '.join(_PROGRAMS)}")
    if os.environ.pop(_RESTARTED, None) != str(os.getpid()):
        command = ["unshare", "--net", "--uts", "--mount", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {_RESTARTED: str(os.getpid())})
    socket.sethostname(SUBMITTER)
    _run("ip", "link", "set", "lo", "up")
    _run("ip", "link", "add", _BRIDGE, "up", "type", "bridge")
    _run("ip", "address", "add", f"{_ADDRESSES[SUBMITTER]}/24", "dev", _BRIDGE)


def wait_until(condition: Callable[[], T], what: str, seconds: float = 300) -> T:
    """Return the condition's first true value, or end the script if none comes in time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SystemExit(f"waited {seconds:g} s in vain for {what}")
        time.sleep(0.1)
    return value


def printed_by(*command: str) -> str:
    """Run a command, and return its standard output."""
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@contextlib.contextmanager
def slurm(folder: Path, shared: Sequence[Path]) -> Iterator[list[Node]]:
    """Run the cluster, with its files in ``folder``, and give its nodes.

    Call ``become_submitter`` first. The nodes see the ``shared`` folders even if those lie in one
    of ``LOCAL_FOLDERS``. A node's GPU is a name without a card: enough to be asked for and granted.
    """
    _write_settings(folder)
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    munge_files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with contextlib.ExitStack() as stack:

        def start(log_name: str, *command: str) -> "subprocess.Popen[bytes]":
            log = stack.enter_context((folder / f"{log_name}.log").open("w"))
            # It outlasts Ctrl-C until the jobs are cancelled, but never this script.
            tied = ["setpriv", "--pdeathsig=TERM", *command]
            daemon = subprocess.Popen(tied, stdout=log, stderr=log, start_new_session=True)
            return stack.enter_context(daemon)

        _run("mount", "--bind", folder / "hosts", "/etc/hosts")
        stack.callback(_run, "umount", "/etc/hosts")
        munged = ("munged", "--foreground", "--force", f"--socket={folder}/munge.socket")
        stack.callback(start("munged", *munged, *munge_files).terminate)
        wait_until((folder / "munge.socket").exists, "munged", 30)
        stack.callback(start("slurmctld", "slurmctld", "-D").terminate)
        with contextlib.ExitStack() as running_nodes:  # a slurmd ends with its node
            nodes = [running_nodes.enter_context(_node(name)) for name in NODES]
            for node in nodes:
                _connect(node)
                _mount_local_folders(node, folder / "staging", [folder, *shared])
                start(node.name, *node.command("slurmd", "-D"))
            wait_until(lambda: printed_by("sinfo", "-h", "-o", "%t") == "idle", "idle nodes", 60)
            try:
                yield nodes
            finally:
                printed_by("scancel", "--partition=all")
                wait_until(lambda: not printed_by("squeue", "-h"), "the queue to empty", 90)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def _write_settings(folder: Path) -> None:
    """Write Slurm's configuration, munge's key and the cluster's /etc/hosts into a new folder."""
    (folder / "state").mkdir(parents=True)
    (folder / "staging").mkdir()
    config = _CONFIG.format(
        folder=folder,
        submitter=SUBMITTER,
        nodes=",".join(NODES),
        cpus=os.cpu_count(),
        memory_mib=psutil.virtual_memory().total // 2**20 * 3 // 4,
    )
    (folder / "slurm.conf").write_text(config)
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    hosts = {"localhost": "127.0.0.1", **_ADDRESSES}
    (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in hosts.items()))


@contextlib.contextmanager
def _node(name: str) -> Iterator[Node]:
    """Give a host in new namespaces. Afterwards, it ends with all that runs on it."""
    command = ["unshare", *_NODE_NAMESPACES, "--fork", "--mount-proc", "sh", "-c", _NODE_INIT]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as unshare:
        if not unshare.stdout or not unshare.stdout.readline():
            raise SystemExit(f"the namespaces of {name} could not be made")
        (init,) = psutil.Process(unshare.pid).children()
        node = Node(name, init.pid)
        node.run("hostname", name)
        yield node


def _connect(node: Node) -> None:
    """Join the node to the submitter's bridge with a veth pair."""
    far_end = ("peer", "name", "eth0", "netns", str(node.init_pid))
    _run("ip", "link", "add", node.name, "up", "master", _BRIDGE, "type", "veth", *far_end)
    node.run("ip", "address", "add", f"{_ADDRESSES[node.name]}/24", "dev", "eth0")
    for interface in ("lo", "eth0"):
        node.run("ip", "link", "set", interface, "up")


def _mount_local_folders(node: Node, staging: Path, shared: Sequence[Path]) -> None:
    """Give the node its own ``LOCAL_FOLDERS``, empty but for the shared folders that lie in them.

    Each is put together at ``staging``, since it will cover the folders that it has to show.
    """
    for local in LOCAL_FOLDERS:
        node.run("mount", "-t", "tmpfs", "local", staging)
        for folder in shared:
            if folder.is_relative_to(local):
                node.run("mount", "--bind", "--mkdir", folder, staging / folder.relative_to(local))
        node.run("mount", "--move", staging, local)
