"""Hold a setup against what its backend declares, without importing a framework."""

from duelbench.catalog.frameworks import (
    BUILT_IN,
    BUILT_IN_PREFIX,
    Declaration,
    Option,
    PrecisionSupport,
    TaskSupport,
)
from duelbench.catalog.precisions import FLOATS, PRECISIONS
from duelbench.catalog.tasks import TASKS, Task
from duelbench.core.keys import Model, Setup
from duelbench.errors import nearest, one_after_another

#: Variables that set or cap a library's threads. ``threads`` takes the place of them all.
THREAD_COUNTS = (
    "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS",
)  # fmt: skip


def declaration_of(setup: Setup) -> Declaration:
    """Return the declaration of the setup's backend."""
    for package, declaration in BUILT_IN.items():
        if setup.backend.startswith(f"{BUILT_IN_PREFIX}{package}."):
            return declaration
    return _declared_in_yaml(setup)


def _declared_in_yaml(setup: Setup) -> Declaration:
    """Return what a backend outside the package has: the modes, options and dtypes of its YAML.

    That lists no tasks, so it is asked for every task, and its worker refuses those that it lacks.
    """
    precisions = [PRECISIONS[name] for name in setup.offered_dtypes] or FLOATS
    return Declaration(
        modes=tuple(setup.modes.values()),
        tasks={task: TaskSupport() for task in TASKS.values()},
        precisions={precision: PrecisionSupport() for precision in precisions},
        options={name: Option(tuple(values)) for name, values in setup.offered_options.items()},
    )


def backend_of(model: Model, setup: Setup) -> str | None:
    """Return the name of the class that runs this model, or None if the framework has none."""
    declared = declaration_of(setup)
    if model.module:
        return BUILT_IN_PREFIX + declared.modules.backend if declared.modules else None
    support = declared.tasks.get(model.task_kind)
    return BUILT_IN_PREFIX + support.backend if support and support.backend else setup.backend


def exporter_of(model: Model) -> str:
    """Return the name of the module that writes this model as an ONNX graph."""
    if model.task_kind.generates:
        return f"{BUILT_IN_PREFIX}pytorch.decoder_export"
    return f"{BUILT_IN_PREFIX}pytorch.{'module_export' if model.module else 'export'}"


def refusal_of(setup: Setup) -> str | None:
    """Return why the backend has no such mode, device, dtype or option, or None if it has all."""
    declared = declaration_of(setup)
    backend = setup.backend.rpartition(".")[2]
    if setup.mode not in declared.modes:
        return f"{backend} has no mode {setup.mode}. Its modes are: {', '.join(declared.modes)}."
    dtypes = declared.dtypes_on(setup.device)
    if not dtypes:
        return f"{backend} does not run on {setup.device}. Use device={declared.devices[0]}."
    if setup.dtype not in dtypes:
        return f"{backend} has no {setup.dtype} on {setup.device}. It has: {', '.join(dtypes)}."
    for name, value in setup.options.items():
        option = declared.options.get(name)
        if not option or setup.device not in option.devices:
            return f"{backend} has no options.{name} on {setup.device}."
        if needed := option.needs(setup.device, setup.mode, setup.dtype):
            return f"options.{name} needs {needed}."
        if value not in option.values:
            advice = nearest(value, option.values)
            return f"options.{name}={value} is unknown to {backend}. {advice}"
    return None


def why_unsupported(model: Model, setup: Setup) -> str | None:
    """Return why the setup cannot run this model's task, if the declarations alone show that.

    Such a cell is ``unsupported``, and no worker is started for it.
    """
    declared, task = declaration_of(setup), model.task_kind
    if model.module and not declared.modules:
        return f"{setup.backend} runs no module; use framework=torch, or tf for Keras"
    if task not in declared.tasks:
        runs = one_after_another([f"task={one.name}" for one in declared.tasks], "and")
        return f"framework={setup.framework} runs {runs}, not task={task.name}"
    if reason := declared.tasks[task].not_in_modes.get(setup.mode):
        return reason
    if setup.precision.is_lossy and (task.trains or setup.autograd) and _is_built_in(setup):
        return f"dtype={setup.dtype} has no gradients, so neither task=train nor autograd=true"
    return _what_the_task_lacks(task, setup)


def _what_the_task_lacks(task: Task, setup: Setup) -> str | None:
    """Name a device, dtype or option of the setup that its backend has only for other tasks."""
    declared = declaration_of(setup)
    of_task = declared.for_task(task)
    runs = f"framework={setup.framework} runs task={task.name}"
    devices = declared.tasks[task].devices
    if setup.device not in devices:
        return f"{runs} only with device={' or '.join(devices)}"
    if setup.precision in declared.precisions and setup.precision not in of_task.precisions:
        dtypes = one_after_another(of_task.dtypes_on(setup.device), "and")
        return f"{runs} in {dtypes}, not in {setup.dtype}"
    for name in setup.options:
        if name in declared.options and name not in of_task.options:
            return f"{runs} without options.{name}"
    return None


def why_not_for_type(task: Task, setup: Setup, model_type: str) -> str | None:
    """Return why the setup does not run this task on that type of model, or None if it may."""
    model_types = declaration_of(setup).tasks[task].model_types
    if not model_types or model_type in model_types:
        return None
    return (
        f"framework={setup.framework} runs task={task.name} for "
        f"{one_after_another(model_types, 'and')}, not for {model_type}"
    )


def _is_built_in(setup: Setup) -> bool:
    return setup.backend.startswith(BUILT_IN_PREFIX)


def option_tolerance(setup: Setup) -> float:
    """Return the largest relative error of outputs that one of the setup's options may cause."""
    declared = declaration_of(setup).options
    return max((declared[name].tolerance for name in setup.options if name in declared), default=0)


def is_exact(setup: Setup) -> bool:
    """Return whether the setup computes in full float32, and is held to that tolerance."""
    return setup.precision.is_full and not option_tolerance(setup)
