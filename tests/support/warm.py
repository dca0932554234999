"""Start Python processes in a blink, by forking them from parents that have done the imports.

There is one parent for each interpreter, environment and warm-up in ``warm_ups.py``. It starts
when it is first needed, serves all of the tests' processes, and ends when it has long been idle.
A child runs a real command line, and has a process group of its own.

A *resident* is such a parent that runs the commands itself, one after another. That is for work
whose caches live in the process, and would be lost with each child.

Needs only the standard library.
"""

import contextlib
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

import shared

SOURCE = Path(__file__).parents[2] / "src"
#: A parent waits this long for work, and longer for each request that it has had.
_IDLE_S, _IDLE_PER_REQUEST_S = 90, 30
#: No import depends on variables that begin so. Each child gets its own values.
_READ_LATE = (
    "COLUMNS", "LINES", "MKL_NUM_THREADS", "MLFLOW_", "OMP_NUM_THREADS", "PYTEST_", "PWD",
    "TF_FORCE_GPU_ALLOW_GROWTH", "TF_XLA_FLAGS", "TORCHINDUCTOR_CACHE_DIR", "XLA_FLAGS",
)  # fmt: skip
#: Neither threads nor CUDA survive a fork. The frameworks are told their threads in the child.
_OF_A_PARENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}

#: conftest.py clears it for tests that are not slow or lie in unit/, so that those stay quick.
is_allowed = True


def check_allowed():
    assert is_allowed, "this test needs a framework, so mark it slow, and keep it out of unit/"


class Child:
    """The part of ``subprocess.Popen`` that duelbench and the tests use."""

    def __init__(self, conversation, pid):
        self._conversation, self.pid = conversation, pid
        self.returncode = self.stdout = None

    def poll(self):
        if self.returncode is None and select.select([self._conversation], [], [], 0)[0]:
            self.wait()
        return self.returncode

    def wait(self):
        if self.returncode is None:
            with self._conversation:
                self.returncode = _number_from(self._conversation)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def start(warm_up, command, env, output_fd, pass_fds=(), is_resident=False):
    """``warm_up`` is the name of a function in ``warm_ups.py``, followed by its arguments.

    ``command`` is an interpreter with a script or ``-c``. The numbers that ``pass_fds`` have in
    the child are added to it.
    """
    check_allowed()
    python, *arguments = map(str, command)
    if arguments[0] == "-u":  # which every parent has
        del arguments[0]
    late = {name: value for name, value in env.items() if name.startswith(_READ_LATE)}
    early = {name: value for name, value in env.items() if name not in late}
    name = shared.name_for(python, warm_up, early, is_resident)
    request = {"arguments": arguments, "variables": late, "cwd": os.getcwd()}
    for _ in range(2):  # the parent may be ending at this very moment
        conversation = _connected(name, python, [warm_up, is_resident], early | _OF_A_PARENT)
        with contextlib.suppress(ConnectionError):
            socket.send_fds(conversation, [b"."], [output_fd, *pass_fds])
            conversation.sendall(json.dumps(request).encode() + b"\n")
            return Child(conversation, _number_from(conversation))
        conversation.close()
    raise RuntimeError((shared.HOME / f"{name}.log").read_text()[-3000:])


def output_of(warm_up, command, env=None, pass_fds=(), is_resident=False):
    """Run a command that must succeed. Without a ``warm_up`` it starts as any other process."""
    env = dict(os.environ if env is None else env)
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        if warm_up:
            child = start(warm_up, command, env, output.fileno(), pass_fds, is_resident)
        else:
            child = subprocess.Popen(list(map(str, command)), env=env, stdout=output, stderr=output)
        code = child.wait()
        output.seek(0)
        text = output.read()
    assert code == 0, text[-3000:]
    return text


def with_transformers(*arguments, python=sys.executable):
    """Run a script, or ``-c`` and its code, that uses transformers on PyTorch."""
    return output_of(["transformers_on_pytorch"], [python, *arguments])


def _connected(name, python, kind, env):
    path = str(shared.HOME / f"{name}.socket")
    conversation = socket.socket(socket.AF_UNIX)
    with shared.alone_with(name):
        if conversation.connect_ex(path):
            Path(path).unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(path)
                listener.listen(100)
                with open(shared.HOME / f"{name}.log", "w") as log:
                    subprocess.Popen(
                        [python, "-u", __file__, str(listener.fileno()), json.dumps(kind)],
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        pass_fds=[listener.fileno()],
                        cwd=shared.HOME,
                        env=env,
                        process_group=0,
                    )
                conversation.connect(path)
    return conversation


def _send_number(conversation, number):
    conversation.sendall(number.to_bytes(4, signed=True))


def _number_from(conversation):
    if not (data := conversation.recv(4, socket.MSG_WAITALL)):
        raise ConnectionError("the warm parent has gone")
    return int.from_bytes(data, signed=True)


def _conversations(listener):
    """Each one as it comes, until the tests have ended or have long asked for nothing."""
    idle_s, patience_s = 0, _IDLE_S
    while idle_s < patience_s and _are_tests_running():
        if select.select([listener], [], [], 1)[0]:
            with listener.accept()[0] as conversation:
                yield conversation
            idle_s, patience_s = 0, patience_s + _IDLE_PER_REQUEST_S
        else:
            idle_s += 1


def _are_tests_running():
    try:
        os.kill(shared.OWNER_PID, 0)
    except ProcessLookupError:
        return False
    return True


def _request_in(conversation):
    """The request, and the descriptors that came with it. The first is for the output."""
    descriptors = socket.recv_fds(conversation, 1, 16)[1]
    with conversation.makefile() as requests:
        return json.loads(requests.readline()), descriptors


def _answer_in_a_child(conversation):
    """The process that calls this stays to watch the child. Neither returns."""
    request, descriptors = _request_in(conversation)
    if pid := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        _watch(pid, conversation)
    os.setpgid(0, 0)
    _send_number(conversation, os.getpid())
    os._exit(_exit_code_of(request, *descriptors))


def _answer_here(conversation):
    request, descriptors = _request_in(conversation)
    _send_number(conversation, os.getpid())
    _send_number(conversation, _exit_code_of(request, *descriptors))
    for descriptor in descriptors:
        os.close(descriptor)


def _watch(pid, conversation):
    """Tell how the child ended. If whoever asked for it goes first, end it."""

    def end_it_when_left():
        with contextlib.suppress(OSError):
            conversation.recv(1)
            os.killpg(pid, signal.SIGKILL)

    threading.Thread(target=end_it_when_left, daemon=True).start()
    try:
        _send_number(conversation, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _exit_code_of(request, output_fd, *passed_fds):
    os.dup2(output_fd, 1)
    os.dup2(output_fd, 2)
    os.chdir(request["cwd"])
    os.environ.update(request["variables"])
    first, *others = *request["arguments"], *map(str, passed_fds)
    try:
        if first == "-c":
            sys.argv = [first, *others[1:]]
            exec(others[0], {"__name__": "__main__"})
        else:
            sys.argv = [first, *others]
            runpy.run_path(first, run_name="__main__")
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _main(listener_fd, kind):
    import warm_ups

    sys.path.insert(1, str(SOURCE))
    (function, *arguments), is_resident = json.loads(kind)
    getattr(warm_ups, function)(*arguments)
    gc.freeze()
    if not is_resident:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no watcher has to be waited for
    listener = socket.socket(fileno=int(listener_fd))
    for conversation in _conversations(listener):
        if is_resident:
            _answer_here(conversation)
        elif not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _answer_in_a_child(conversation)
    os._exit(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
