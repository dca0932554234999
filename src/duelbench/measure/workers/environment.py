"""What a setup's worker is started with: its threads and its variables."""

import os

from duelbench.core.abilities import THREAD_COUNTS
from duelbench.core.cells import Cell
from duelbench.core.keys import Setup
from duelbench.core.secrecy import HIDDEN
from duelbench.measure.host import machine

#: Variables that change what a framework does, and that a worker inherits.
_TUNING_VARIABLES = (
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
_DRIVERS_VARIABLES = ("PYTHONPATH", "PYTHONHOME")
#: Every worker gets these. The rest of ``THREAD_COUNTS`` are set only if it would inherit them.
_ALWAYS_SET_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def threads_of(setup: Setup) -> int:
    """Return the threads of each instance."""
    return setup.threads or max(machine.usable_cores() // setup.instances, 1)


def environment_of(setup: Setup) -> dict[str, str]:
    """Return the driver's variables, with the setup's ``env`` and its thread count on top."""
    variables = dict(os.environ)
    if setup.python:
        for name in _DRIVERS_VARIABLES:
            variables.pop(name, None)
    inherited_counts = [name for name in THREAD_COUNTS if name in variables]
    # A secret is stored as HIDDEN, and its value is then inherited.
    variables |= {name: value for name, value in setup.env.items() if value != HIDDEN}
    for name in (*_ALWAYS_SET_THREAD_COUNTS, *inherited_counts):
        variables[name] = str(threads_of(setup))
    return variables


def variables_of(cell: Cell) -> dict[str, str]:
    """Return the variables of the cell's worker.

    A module may build its layers in the order of a set, which must be the same in every worker.
    """
    variables = environment_of(cell.setup)
    if cell.workload.module:
        variables.setdefault("PYTHONHASHSEED", "0")
    return variables


def facts_of(setup: Setup) -> dict[str, str]:
    """Return the tags on where the setup's thread count came from, and on its tuning variables."""
    facts = {"threads_basis": "set" if setup.threads else "hardware.cores"}
    variables = environment_of(setup)
    tuning = [f"{name}={variables[name]}" for name in _TUNING_VARIABLES if name in variables]
    if tuning:
        facts["variables"] = " ".join(tuning)
    return facts


def notes_on(setup: Setup) -> list[str]:
    """Return a note on each way in which the worker differs from a script in the user's shell."""
    threads = threads_of(setup)
    notes = []
    for name in THREAD_COUNTS:
        value = os.environ.get(name)
        if value and value != str(threads):
            notes.append(
                f"{name}={value} in the environment was overridden by threads={threads}; "
                f"write threads={value} to keep it"
            )
    for name in _DRIVERS_VARIABLES:
        if setup.python and os.environ.get(name) and name not in setup.env:
            notes.append(
                f"{name} was not passed to {setup.python}; if it needs it, add env.{name}="
            )
    physical = machine.physical_cores()
    if not setup.threads and setup.device == "cpu" and setup.instances == 1 and physical < threads:
        notes.append(
            f"threads={threads} counts hyper-threads, where PyTorch by itself would take the "
            f"{physical} physical cores; threads={physical},{threads} races the two"
        )
    return notes
