"""What a setup's worker is started with: its interpreter, its threads and its variables."""

import os
import sys
from pathlib import Path

from duelbench.core.abilities import THREAD_COUNTS, declaration_of
from duelbench.core.cells import Cell
from duelbench.core.keys import Setup
from duelbench.core.secrecy import HIDDEN
from duelbench.measure.host import machine

#: Variables that change what a framework does, and that a worker inherits.
_TUNING = (
    "ATEN_CPU_CAPABILITY", "CUBLAS_WORKSPACE_CONFIG", "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES", "DNNL_DEFAULT_FPMATH_MODE", "DNNL_MAX_CPU_ISA", "GOMP_CPU_AFFINITY",
    "GOMP_SPINCOUNT", "KMP_AFFINITY", "KMP_BLOCKTIME", "LD_PRELOAD", "MALLOC_ARENA_MAX",
    "MALLOC_CONF", "MKL_CBWR", "MKL_DYNAMIC", "MKL_ENABLE_INSTRUCTIONS", "NVIDIA_TF32_OVERRIDE",
    "OMP_DYNAMIC", "OMP_PLACES", "OMP_PROC_BIND", "OMP_WAIT_POLICY", "ONEDNN_DEFAULT_FPMATH_MODE",
    "ONEDNN_MAX_CPU_ISA", "PYTORCH_CUDA_ALLOC_CONF", "TF_ENABLE_ONEDNN_OPTS", "TF_XLA_FLAGS",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "TORCHINDUCTOR_FREEZING", "TORCHINDUCTOR_MAX_AUTOTUNE",
    "XLA_FLAGS",
)  # fmt: skip
#: They would bring the driver's libraries into an environment that was named to have its own.
_OF_THE_DRIVER = ("PYTHONPATH", "PYTHONHOME")


def python_of(setup: Setup) -> str:
    """``make install-gpu`` puts a framework whose CUDA libraries clash into .venv-NAME."""
    name = declaration_of(setup).own_cuda_environment
    beside = Path(f"{sys.prefix}-{name}", "bin", "python")
    has_own = name and setup.device == "cuda" and beside.exists()
    return setup.python or (str(beside) if has_own else sys.executable)


def threads_of(setup: Setup) -> int:
    return setup.threads or machine.usable_cores()


def environment_of(setup: Setup) -> dict[str, str]:
    inherited = {n: v for n, v in os.environ.items() if not (setup.python and n in _OF_THE_DRIVER)}
    own = {name: value for name, value in setup.env.items() if value != HIDDEN}
    counts = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", *(n for n in THREAD_COUNTS if n in inherited)]
    return inherited | own | dict.fromkeys(counts, str(threads_of(setup)))


def variables_of(cell: Cell) -> dict[str, str]:
    """A module may build its layers in the order of a set, which must be the same everywhere."""
    return ({"PYTHONHASHSEED": "0"} if cell.workload.module else {}) | environment_of(cell.setup)


def facts_of(setup: Setup) -> dict[str, str]:
    environment = environment_of(setup)
    tuning = " ".join(f"{name}={environment[name]}" for name in _TUNING if name in environment)
    basis = {"threads_basis": "set" if setup.threads else "hardware.cores"}
    return basis | ({"variables": tuning} if tuning else {})


def notes_on(setup: Setup) -> list[str]:
    """Where the worker differs from a script that the user would start in the same shell."""
    threads, physical = threads_of(setup), machine.physical_cores()
    notes = [
        f"{name}={value} in the environment was overridden by threads={threads}; "
        f"write threads={value} to keep it"
        for name in THREAD_COUNTS
        if (value := os.environ.get(name)) and value != str(threads)
    ]
    notes += [
        f"{name} was not passed to {setup.python}; if it needs it, add env.{name}="
        for name in _OF_THE_DRIVER
        if setup.python and os.environ.get(name) and name not in setup.env
    ]
    if not setup.threads and setup.device == "cpu" and physical < threads:
        notes.append(
            f"threads={threads} counts hyper-threads, where PyTorch by itself would take the "
            f"{physical} physical cores; threads={physical},{threads} races the two"
        )
    return notes
