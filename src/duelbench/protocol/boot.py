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

_PR_SET_PDEATHSIG = 1


def die_with(parent_pid: int) -> None:
    """A paused process cannot notice that its parent is gone, so the kernel has to end it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # When memory runs out, the kernel should pick this process over the user's programs.
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() != parent_pid:
        os._exit(1)


def _load_package() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("duelbench", here.parent / "__init__.py")
    assert spec is not None and spec.loader is not None
    package = sys.modules["duelbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


if __name__ == "__main__":
    parent, module, function, *arguments = sys.argv[1:]
    die_with(int(parent) or os.getppid())
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    _load_package()
    getattr(importlib.import_module(module), function)(*arguments)
