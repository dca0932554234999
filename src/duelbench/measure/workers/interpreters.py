"""Which Python runs a cell.

Unless the setup names one, it is the driver's, or that of an environment beside the driver's:

- ``.venv-tf`` and ``.venv-jax`` hold a framework whose CUDA libraries clash with PyTorch's.
- ``.venv-transformers4`` holds transformers 4. ``.venv-tf`` has such a companion too.
"""

import functools
import os
import sys
from pathlib import Path

from duelbench.catalog.transformers4 import DROPPED_MODEL_TYPES
from duelbench.core.abilities import declaration_of
from duelbench.core.cells import Cell
from duelbench.core.installing import cure_by_installing
from duelbench.core.keys import Setup
from duelbench.core.secrecy import HIDDEN
from duelbench.measure.host import transformers4
from duelbench.protocol.saved_config import saved_config


def python_of(cell: Cell) -> str:
    """Return the interpreter of the cell's workers."""
    if declaration_of(cell.setup).needs_transformers_4:
        return transformers_4_python(cell.setup) or _usual_python(cell.setup)
    return python_for_rows(cell)


def python_for_rows(cell: Cell) -> str:
    """Return the interpreter that tokenises the cell's rows, and asks the makers' code about them.

    It has the current transformers wherever that knows the model, even for TensorFlow's cells. So
    a checkpoint that transformers 4 misreads is still held against what its users get.
    """
    older = transformers_4_python(cell.setup)
    if older and _model_type_of(cell) in DROPPED_MODEL_TYPES:
        return older
    return _usual_python(cell.setup)


def transformers_4_python(setup: Setup) -> str | None:
    """Return the interpreter of the companion with transformers 4, if the setup may use one."""
    if setup.python:
        return None
    return _python_in(transformers4.folder_beside(_usual_prefix(setup)))


def cure_for_a_missing_package(setup: Setup, extra: str | None = None) -> str:
    """Return the words that tell a user how to get a package that the setup's worker lacks.

    ``extra`` is the one that installs it, if that is not the framework's own.
    """
    extra = extra or declaration_of(setup).extra
    if not extra:  # a backend of the user's, whose YAML may know
        return f"run: {setup.install}" if setup.install else "install it"
    if setup.python:
        return f"install it there, as duelbench's extra [{extra}] would"
    if _usual_prefix(setup) != sys.prefix:
        return "install it there, as `make install-gpu` would"
    return cure_by_installing(extra)


def _usual_python(setup: Setup) -> str:
    if setup.python:
        return setup.python
    prefix = _usual_prefix(setup)
    return sys.executable if prefix == sys.prefix else str(Path(prefix, "bin", "python"))


def _usual_prefix(setup: Setup) -> str:
    """Return the folder of the framework's own environment for CUDA, or else of the driver's."""
    name = declaration_of(setup).own_cuda_environment
    for_cuda = f"{sys.prefix}-{name}"
    if name and setup.device == "cuda" and _python_in(Path(for_cuda)):
        return for_cuda
    return sys.prefix


def _python_in(environment: Path) -> str | None:
    python = environment / "bin" / "python"
    return str(python) if python.exists() else None


def _model_type_of(cell: Cell) -> str:
    """Return the ``model_type`` in the model's config. It is empty where none can be read."""
    workload = cell.workload
    if workload.config or not workload.source:
        return str(workload.config.get("model_type", ""))
    python = _usual_python(cell.setup)
    typed = {name: value for name, value in cell.setup.env.items() if value != HIDDEN}
    variables = frozenset((os.environ | typed).items())
    # A folder's config may change, and is quick to read. The Hub's takes a process.
    read = _saved_model_type if os.path.isabs(workload.source) else _remembered_model_type
    return read(workload.source, workload.revision, python, variables)


def _saved_model_type(
    source: str, revision: str | None, python: str, variables: frozenset[tuple[str, str]]
) -> str:
    config = saved_config(source, revision, python, dict(variables)) or {}
    return str(config.get("model_type", ""))


_remembered_model_type = functools.cache(_saved_model_type)
