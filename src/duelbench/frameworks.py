"""What each built-in backend can do. Planning reads this without importing a framework."""

from collections.abc import Mapping
from dataclasses import dataclass

from duelbench.errors import nearest
from duelbench.keys import Setup

OWN_BACKENDS = "duelbench.worker.backends."
#: Variables that set or cap a library's threads. ``threads`` takes the place of them all.
THREAD_COUNTS = (
    "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS",
)  # fmt: skip


@dataclass(frozen=True)
class Option:
    """``options.NAME``. The backend proves it with a tag of that name, or the cell fails."""

    values: tuple[str, ...]
    default: str | None = None  # the value that is the same as leaving it out
    devices: tuple[str, ...] = ("cpu", "cuda")
    tolerance: float = 0  # of the output check, where the option costs precision


@dataclass(frozen=True)
class Declaration:
    modes: tuple[str, ...]
    options: Mapping[str, Option]
    #: It runs a graph made from PyTorch's model, so only that model can vouch for its outputs.
    is_exported: bool = False
    #: Ends the name of the environment that it prefers on CUDA, beside the driver's.
    own_cuda_environment: str | None = None


#: It multiplies with float16's ten bits of mantissa, and so gets float16's tolerance.
_TF32 = Option(("false", "true"), default="false", devices=("cuda",), tolerance=2e-2)
#: By the backend's package.
BUILT_IN = {
    "pytorch": Declaration(
        ("eager", "torchscript", "compile"),
        {"attention": Option(("eager", "sdpa")), "tf32": _TF32},
    ),
    "tensorflow": Declaration(
        ("graph", "eager", "xla"), {"tf32": _TF32}, own_cuda_environment="tf"
    ),
    "ort": Declaration(("graph",), {"tf32": _TF32}, is_exported=True),
}


def declaration_of(setup: Setup) -> Declaration:
    """A backend outside the package has the modes and options of its YAML."""
    for package, declaration in BUILT_IN.items():
        if setup.backend.startswith(f"{OWN_BACKENDS}{package}."):
            return declaration
    options = {name: Option(tuple(values)) for name, values in setup.offered_options.items()}
    return Declaration(tuple(setup.modes.values()), options)


def refusal_of(setup: Setup) -> str | None:
    """Why the backend would not run this setup as it is named."""
    declared, backend = declaration_of(setup), setup.backend.rpartition(".")[2]
    if setup.mode not in declared.modes:
        return f"{backend} has no mode {setup.mode}. Its modes are: {', '.join(declared.modes)}."
    for name, value in setup.options.items():
        if not (option := declared.options.get(name)) or setup.device not in option.devices:
            return f"{backend} has no options.{name} on {setup.device}."
        if value not in option.values:
            return (
                f"options.{name}={value} is unknown to {backend}. {nearest(value, option.values)}"
            )
    return None


def option_tolerance(setup: Setup) -> float:
    declared = declaration_of(setup).options
    return max((declared[name].tolerance for name in setup.options if name in declared), default=0)
