"""Start a worker under any interpreter: ``python boot.py PARENT_PID MODULE FUNCTION ARG...``.

The package is loaded by file name. Putting its parent folder on ``sys.path`` would bring the
driver's site-packages, and so the driver's frameworks, into another environment's worker.
"""

import contextlib
import ctypes
import faulthandler
import importlib
import importlib.util
import os
import signal
import sys
from pathlib import Path

#: The option of Linux's prctl that names the signal to get when the parent ends.
_PR_SET_PDEATHSIG = 1


def die_with(parent_pid: int) -> None:
    """Have this process end when its parent does, or at once if that is gone already.

    A paused process cannot notice that its parent is gone, so the kernel has to end it.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # When memory runs out, the kernel should pick this process over the user's programs.
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() != parent_pid:
        os._exit(1)


def _load_package() -> None:
    """Import duelbench from where this file lies, and take this folder off ``sys.path``."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("duelbench", here.parent / "__init__.py")
    assert spec is not None and spec.loader is not None
    package = importlib.util.module_from_spec(spec)
    sys.modules["duelbench"] = package
    spec.loader.exec_module(package)


if __name__ == "__main__":
    parent_pid, module, function, *arguments = sys.argv[1:]
    die_with(int(parent_pid) or os.getppid())  # 0 stands for whichever process started this one
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # which then prints where a hung worker is
    _load_package()
    getattr(importlib.import_module(module), function)(*arguments)
