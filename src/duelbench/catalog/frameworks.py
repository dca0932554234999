"""What each built-in backend can do, as data.

Planning, ``tune``, the manual's table of frameworks and the tests' matrix all read these
declarations, and none of them has to import a framework. ``core/abilities.py`` holds a setup
against its backend's declaration.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from duelbench.catalog import decoders
from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.catalog.precisions import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT4_BLOCKS,
    INT8,
    INT8_BLOCKS,
    INT8_STATIC,
    Precision,
)
from duelbench.catalog.recipes import PLAIN, RECIPES
from duelbench.catalog.tasks import FORWARD, GENERATE, PREDICT, TRAIN, Task

#: A backend whose class is named so is built in: it has a declaration here, and needs no trust.
BUILT_IN_PREFIX = "duelbench.worker.backends."
DEVICES = ("cpu", "cuda")
#: The library of the modules that all backends but Keras's run.
PYTORCH = "PyTorch"


@dataclass(frozen=True)
class Option:
    """``options.NAME``. The backend proves it with a tag of that name, or the cell fails."""

    values: tuple[str, ...]
    default: str | None = None  # the value that is the same as leaving it out
    devices: tuple[str, ...] = DEVICES
    tolerance: float = 0  # of the output check, where the option costs precision
    modes: tuple[str, ...] = ()  # the only modes that it applies to; empty for all
    dtypes: tuple[str, ...] = ()  # the only dtypes that it applies to; empty for all
    tasks: tuple[Task, ...] = ()  # the only tasks that it applies to; empty for all
    tried: tuple[str, ...] = ()  # by ``tune``: the values of which any may be the fastest

    def needs(self, device: str, mode: str, dtype: str) -> str | None:
        """Return the override that a setup lacks for this option to apply, if it lacks one."""
        if device not in self.devices:
            return f"device={' or '.join(self.devices)}"
        if self.modes and mode not in self.modes:
            return f"accelerator={' or '.join(self.modes)}"
        if self.dtypes and dtype not in self.dtypes:
            return f"dtype={' or '.join(self.dtypes)}"
        return None


@dataclass(frozen=True)
class TaskSupport:
    """How far a backend runs one task."""

    media: tuple[str, ...] = (TEXT, IMAGES, AUDIO)
    #: Each mode that cannot run it, with the reason.
    not_in_modes: Mapping[str, str] = field(default_factory=dict)
    devices: tuple[str, ...] = DEVICES
    #: The only types of model that it runs. Empty if it tries any.
    model_types: tuple[str, ...] = ()
    #: The class that takes the usual one's place, named from ``BUILT_IN_PREFIX`` on.
    backend: str | None = None
    #: A package that it imports for this task alone, and the extra of duelbench that installs it.
    package: str | None = None
    extra: str | None = None


@dataclass(frozen=True)
class PrecisionSupport:
    """How far a backend runs one precision."""

    devices: tuple[str, ...] = DEVICES
    tasks: tuple[Task, ...] = ()  # the only tasks that it applies to; empty for all
    #: A package that it imports for this precision alone. ``tune`` looks whether it is installed.
    package: str | None = None
    #: The extra of duelbench that installs that package, if the framework's own does not.
    extra: str | None = None
    #: Some processors and cards have no kernels for it, which only a worker can find out.
    depends_on_hardware: bool = False


@dataclass(frozen=True)
class ModuleSupport:
    """How a backend runs the user's own ``module``."""

    library: str  # that the user's model is written in
    backend: str  # the class that takes the usual one's place, named from ``BUILT_IN_PREFIX`` on


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What one backend can do."""

    modes: tuple[str, ...]
    tasks: Mapping[Task, TaskSupport]
    precisions: Mapping[Precision, PrecisionSupport]
    options: Mapping[str, Option]
    devices: tuple[str, ...] = DEVICES
    modules: ModuleSupport | None = None
    #: It runs a graph made from PyTorch's model, so only that model can vouch for its outputs.
    is_exported: bool = False
    #: Ends the name of the environment that it prefers on CUDA, beside the driver's.
    own_cuda_environment: str | None = None
    #: Its models are in transformers 4 alone, so it prefers an environment that has that.
    needs_transformers_4: bool = False
    #: The extra of duelbench that installs it.
    extra: str | None = None
    #: The template of the script that runs it without duelbench, if it can be handed over.
    script: str | None = None
    #: What people call it. Those that can be handed over have one, for ``tune``'s decision.
    title: str = ""
    #: What it imports in every precision. ``tune`` looks whether they are installed.
    packages: tuple[str, ...] = ()

    def dtypes_on(self, device: str) -> tuple[str, ...]:
        """Return the names of the precisions that it has on that device."""
        if device not in self.devices:
            return ()
        return tuple(
            precision.name
            for precision, support in self.precisions.items()
            if device in support.devices
        )

    def for_task(self, task: Task) -> "Declaration":
        """Return it without the precisions and options that do not apply to this task."""

        def applies(support: Option | PrecisionSupport) -> bool:
            return not support.tasks or task in support.tasks

        return replace(
            self,
            precisions={one: how for one, how in self.precisions.items() if applies(how)},
            options={name: option for name, option in self.options.items() if applies(option)},
        )


_FLAG = ("false", "true")
_CPU_ONLY = ("cpu",)
#: It multiplies with float16's ten bits of mantissa, and so gets float16's tolerance.
_TF32 = Option(_FLAG, default="false", devices=("cuda",), tolerance=2e-2, tried=_FLAG)
_RECIPE = Option(tuple(RECIPES), PLAIN.name, tried=tuple(RECIPES))
_COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_PERFORMANCE_HINTS = ("latency", "throughput")

_ALL_FLOATS = {precision: PrecisionSupport() for precision in FLOATS}
_FLOATS_OF_AN_ENGINE = {
    FLOAT32: PrecisionSupport(),
    BFLOAT16: PrecisionSupport(depends_on_hardware=True),
    FLOAT16: PrecisionSupport(depends_on_hardware=True),
}
_TASKS_OF_AN_ENGINE = {FORWARD: TaskSupport(), PREDICT: TaskSupport()}
_TASKS_OF_KERASHUB = {FORWARD: TaskSupport((TEXT, IMAGES)), GENERATE: TaskSupport((TEXT,))}

_PYTORCH = Declaration(
    modes=("eager", "torchscript", "compile"),
    tasks={
        FORWARD: TaskSupport(),
        PREDICT: TaskSupport(),
        TRAIN: TaskSupport((TEXT,), {"torchscript": "a TorchScript trace cannot hold task=train"}),
        GENERATE: TaskSupport(
            (TEXT, AUDIO), {"torchscript": "a TorchScript trace cannot hold task=generate"}
        ),
    },
    precisions={
        **_ALL_FLOATS,
        INT8: PrecisionSupport(_CPU_ONLY, package="torchao", extra="torchao"),
    },
    options={
        "attention": Option(("eager", "sdpa")),
        "compile_mode": Option(
            _COMPILE_MODES, "default", modes=("compile",), tried=("default", "reduce-overhead")
        ),
        "dynamic": Option(_FLAG, modes=("compile",)),
        "freezing": Option(_FLAG, "false", modes=("compile", "torchscript"), tried=("true",)),
        "tf32": _TF32,
    },
    modules=ModuleSupport(PYTORCH, "pytorch.module.TorchModuleBackend"),
    extra="torch",
    script="pytorch",
    title="PyTorch",
    packages=("torch",),
)
_TENSORFLOW = Declaration(
    modes=("graph", "eager", "xla", "xla_auto"),
    tasks={
        FORWARD: TaskSupport(),
        PREDICT: TaskSupport(),
        TRAIN: TaskSupport((TEXT,)),
        GENERATE: TaskSupport((TEXT, AUDIO)),
    },
    precisions=_ALL_FLOATS,
    options={"tf32": _TF32},
    modules=ModuleSupport("Keras", "keras_module.KerasModuleBackend"),
    own_cuda_environment="tf",
    needs_transformers_4=True,
    extra="tensorflow",
)
_KERASHUB_ON_TENSORFLOW = replace(
    _TENSORFLOW, tasks=_TASKS_OF_KERASHUB, needs_transformers_4=False, extra="keras"
)
_KERASHUB_ON_JAX = Declaration(
    modes=("jit", "eager"),
    tasks=_TASKS_OF_KERASHUB,
    precisions=_ALL_FLOATS,
    options={"tf32": _TF32},
    own_cuda_environment="jax",
    extra="jax",
)
_ONE_PASS = tuple(_TASKS_OF_AN_ENGINE)
_ONNX_RUNTIME = Declaration(
    modes=("graph",),
    tasks={
        **_TASKS_OF_AN_ENGINE,
        GENERATE: TaskSupport(
            (TEXT,),
            devices=_CPU_ONLY,
            model_types=tuple(decoders.BUILDERS),
            backend="ort.decoder.OrtDecoderBackend",
            package="onnxruntime_genai",
            extra="genai",
        ),
    },
    precisions={
        FLOAT32: PrecisionSupport(),
        BFLOAT16: PrecisionSupport(tasks=_ONE_PASS, depends_on_hardware=True),
        FLOAT16: PrecisionSupport(tasks=_ONE_PASS, depends_on_hardware=True),
        INT8: PrecisionSupport(_CPU_ONLY, _ONE_PASS),
        INT8_STATIC: PrecisionSupport(_CPU_ONLY, _ONE_PASS),
        INT8_BLOCKS: PrecisionSupport(_CPU_ONLY),
        INT4_BLOCKS: PrecisionSupport(_CPU_ONLY, (GENERATE,)),
    },
    options={
        decoders.BLOCK_SIZE: Option(
            decoders.BLOCK_SIZES,
            decoders.BLOCK_SIZES[0],
            dtypes=(INT8_BLOCKS.name, INT4_BLOCKS.name),
            tasks=(GENERATE,),
            tried=decoders.BLOCK_SIZES,
        ),
        "fusions": Option(_FLAG, "false", tasks=_ONE_PASS, tried=("true", "false")),
        "graph_optimization": Option(("disable", "basic", "extended", "all"), "all"),
        decoders.KEEP_INT8: Option(
            decoders.KEPT_PERCENTAGES,
            decoders.KEPT_PERCENTAGES[0],
            dtypes=(INT4_BLOCKS.name,),
            tasks=(GENERATE,),
            tried=decoders.KEPT_PERCENTAGES,
        ),
        "recipe": replace(_RECIPE, dtypes=(INT8.name, INT8_STATIC.name)),
        "tf32": _TF32,
    },
    modules=ModuleSupport(PYTORCH, "ort.module.OrtModuleBackend"),
    is_exported=True,
    extra="ort",
    script="ort",
    title="ONNX Runtime",
    packages=("onnxruntime", "onnx"),
)
_OPENVINO = Declaration(
    modes=("graph",),
    tasks=_TASKS_OF_AN_ENGINE,
    # It has no int8_blocks, since NNCF puts weights into blocks only below 8 bits.
    precisions={**_FLOATS_OF_AN_ENGINE, INT8_STATIC: PrecisionSupport(_CPU_ONLY, package="nncf")},
    options={
        "performance_hint": Option(_PERFORMANCE_HINTS, "latency", tried=_PERFORMANCE_HINTS),
        "recipe": replace(_RECIPE, dtypes=(INT8_STATIC.name,)),
    },
    devices=_CPU_ONLY,
    modules=ModuleSupport(PYTORCH, "openvino.module.OpenVinoModuleBackend"),
    is_exported=True,
    extra="openvino",
    script="openvino",
    title="OpenVINO",
    packages=("openvino", "onnx"),
)

#: By the backend's package or module, named from ``BUILT_IN_PREFIX`` on.
BUILT_IN = {
    "pytorch": _PYTORCH,
    "tensorflow": _TENSORFLOW,
    "kerashub.on_tensorflow": _KERASHUB_ON_TENSORFLOW,
    "kerashub.on_jax": _KERASHUB_ON_JAX,
    "ort": _ONNX_RUNTIME,
    "openvino": _OPENVINO,
}
