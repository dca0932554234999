"""What each built-in backend can do. Planning reads this without importing a framework."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from duelbench.core.keys import FLOATS, INT8, Model, Setup
from duelbench.errors import nearest

OWN_BACKENDS = "duelbench.worker.backends."
#: Variables that set or cap a library's threads. ``threads`` takes the place of them all.
THREAD_COUNTS = (
    "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS",
)  # fmt: skip


_DEVICES, _FLAG = ("cpu", "cuda"), ("false", "true")


@dataclass(frozen=True)
class Option:
    """``options.NAME``. The backend proves it with a tag of that name, or the cell fails."""

    values: tuple[str, ...]
    default: str | None = None  # the value that is the same as leaving it out
    devices: tuple[str, ...] = _DEVICES
    tolerance: float = 0  # of the output check, where the option costs precision
    modes: tuple[str, ...] = ()  # unless it applies to all
    tried: tuple[str, ...] = ()  # by ``tune``: the values of which any may be the fastest

    def needs(self, setup: Setup) -> str | None:
        """What the setup would have to be for this option to apply."""
        if setup.device not in self.devices:
            return f"device={' or '.join(self.devices)}"
        if self.modes and setup.mode not in self.modes:
            return f"accelerator={' or '.join(self.modes)}"
        return None


@dataclass(frozen=True)
class Declaration:
    modes: tuple[str, ...]
    options: Mapping[str, Option]
    #: It runs a graph made from PyTorch's model, so only that model can vouch for its outputs.
    is_exported: bool = False
    #: Ends the name of the environment that it prefers on CUDA, beside the driver's.
    own_cuda_environment: str | None = None
    dtypes: tuple[str, ...] = FLOATS
    devices: tuple[str, ...] = _DEVICES
    int8_devices: tuple[str, ...] = ("cpu",)
    #: The template of the script that runs it without duelbench, if it can be handed over.
    script: str | None = None
    #: The class that takes its place for a user's own module, from within ``OWN_BACKENDS``.
    for_modules: str | None = None
    #: For ``tune``: what it imports, and what each dtype imports beside that.
    packages: tuple[str, ...] = ()
    dtype_packages: Mapping[str, str] = field(default_factory=dict)

    def dtypes_on(self, device: str) -> tuple[str, ...]:
        usable = (*FLOATS, *INT8) if device in self.int8_devices else FLOATS
        return tuple(d for d in self.dtypes if d in usable) if device in self.devices else ()


#: It multiplies with float16's ten bits of mantissa, and so gets float16's tolerance.
_TF32 = Option(_FLAG, default="false", devices=("cuda",), tolerance=2e-2, tried=_FLAG)
_COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_HINTS = ("latency", "throughput")
_TENSORFLOW = Declaration(
    ("graph", "eager", "xla", "xla_auto"),
    {"tf32": _TF32},
    own_cuda_environment="tf",
    for_modules="keras_module.KerasModuleBackend",
)
#: By the backend's package or module.
BUILT_IN = {
    "pytorch": Declaration(
        ("eager", "torchscript", "compile"),
        {
            "attention": Option(("eager", "sdpa")),
            "compile_mode": Option(
                _COMPILE_MODES, "default", modes=("compile",), tried=_COMPILE_MODES[:2]
            ),
            "dynamic": Option(_FLAG, modes=("compile",)),
            "freezing": Option(_FLAG, "false", modes=("compile", "torchscript"), tried=("true",)),
            "tf32": _TF32,
        },
        dtypes=(*FLOATS, "int8"),
        script="pytorch",
        for_modules="pytorch.module.TorchModuleBackend",
        packages=("torch",),
        dtype_packages={"int8": "torchao"},
    ),
    "tensorflow": _TENSORFLOW,
    "kerashub.on_tensorflow": _TENSORFLOW,
    "kerashub.on_jax": Declaration(("jit", "eager"), {"tf32": _TF32}, own_cuda_environment="jax"),
    "ort": Declaration(
        ("graph",),
        {
            "fusions": Option(_FLAG, "false", tried=("true", "false")),
            "graph_optimization": Option(("disable", "basic", "extended", "all"), "all"),
            "tf32": _TF32,
        },
        is_exported=True,
        dtypes=(*FLOATS, *INT8),
        script="ort",
        for_modules="ort.module.OrtModuleBackend",
        packages=("onnxruntime", "onnx"),
    ),
    "openvino": Declaration(
        ("graph",),
        {"performance_hint": Option(_HINTS, "latency", tried=_HINTS)},
        is_exported=True,
        dtypes=(*FLOATS, "int8_static"),
        devices=("cpu",),
        script="openvino",
        for_modules="openvino.module.OpenVinoModuleBackend",
        packages=("openvino", "onnx"),
        dtype_packages={"int8_static": "nncf"},
    ),
}


def declaration_of(setup: Setup) -> Declaration:
    """A backend outside the package has the modes, options and dtypes of its YAML."""
    for package, declaration in BUILT_IN.items():
        if setup.backend.startswith(f"{OWN_BACKENDS}{package}."):
            return declaration
    options = {name: Option(tuple(values)) for name, values in setup.offered_options.items()}
    modes, dtypes = tuple(setup.modes.values()), setup.offered_dtypes or FLOATS
    return Declaration(modes, options, dtypes=dtypes, int8_devices=_DEVICES)


def backend_of(model: Model, setup: Setup) -> str | None:
    """The class that runs this model, if the framework has one."""
    if not model.module:
        return setup.backend
    own = declaration_of(setup).for_modules
    return own and OWN_BACKENDS + own


def exporter_of(model: Model) -> str:
    """Return the name of the module that writes this model as an ONNX graph."""
    return f"{OWN_BACKENDS}pytorch.{'module_export' if model.module else 'export'}"


def refusal_of(setup: Setup) -> str | None:
    """Why the backend would not run this setup as it is named."""
    declared, backend = declaration_of(setup), setup.backend.rpartition(".")[2]
    if setup.mode not in declared.modes:
        return f"{backend} has no mode {setup.mode}. Its modes are: {', '.join(declared.modes)}."
    if not (dtypes := declared.dtypes_on(setup.device)):
        return f"{backend} does not run on {setup.device}. Use device={declared.devices[0]}."
    if setup.dtype not in dtypes:
        return f"{backend} has no {setup.dtype} on {setup.device}. It has: {', '.join(dtypes)}."
    for name, value in setup.options.items():
        if not (option := declared.options.get(name)) or setup.device not in option.devices:
            return f"{backend} has no options.{name} on {setup.device}."
        if needed := option.needs(setup):
            return f"options.{name} needs {needed}."
        if value not in option.values:
            return (
                f"options.{name}={value} is unknown to {backend}. {nearest(value, option.values)}"
            )
    return None


def option_tolerance(setup: Setup) -> float:
    declared = declaration_of(setup).options
    return max((declared[name].tolerance for name in setup.options if name in declared), default=0)


def is_exact(setup: Setup) -> bool:
    """It computes in full float32, and is held to that tolerance."""
    return setup.dtype == "float32" and not option_tolerance(setup)
