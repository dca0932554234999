"""Find the source files that a module can run, by reading its imports and running none of them.

An import within a function counts like one at the top. So a key that is made of these files
follows the code when it moves or grows, and nobody has to keep a list.
"""

import ast
import functools
import hashlib
import importlib.util
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from duelbench.protocol.failures import Unavailable

_STANDARD_LIBRARY = Path(os.__file__).resolve().parent
_FOLDERS_OF_INSTALLED_PACKAGES = {"site-packages", "dist-packages"}
#: A call of ``import_module``, with its argument as far as that is spelled out.
_IMPORT_BY_NAME = re.compile(r"""import_module\(\s*f?["']((?:\{__package__\})?[\w.]*)""")
#: As a name that is taken from a package, it stands for all of the package's modules.
_ANY = "*"


class _Import(NamedTuple):
    module: str
    name: str | None = None  # what ``from module import name`` takes


@dataclass(frozen=True)
class SourceTree:
    """The modules below one folder of ``sys.path``. Imports of any others are not followed."""

    root: Path
    #: The only top-level package or module that belongs to it, where others lie beside it.
    only: str | None = None

    def files_run_by(self, modules: Iterable[str]) -> list[Path]:
        """Return the files of these modules, and of all that they import from this tree."""
        waiting = []
        for module in modules:
            if not self._file_of(module):
                raise Unavailable(f"{module} has no source file in {self.root}")
            waiting += self._files_loaded_by(_Import(module))
        files: set[Path] = set()
        while waiting:
            file = waiting.pop()
            if file in files:
                continue
            files.add(file)
            package = ".".join(file.parent.relative_to(self.root).parts)
            for imported in _imports_in(file.read_bytes(), package):
                waiting += self._files_loaded_by(imported)
        return sorted(files)

    def files_of_package(self, package: str) -> list[Path]:
        """Return every source file in the package, and in those below it."""
        return sorted(self._path_of(package).rglob("*.py"))

    def digest_of(self, files: Iterable[Path]) -> str:
        """Return a hash of the files and their places in the tree, which itself may move."""
        digest = hashlib.sha256()
        for file in files:
            digest.update(bytes(file.relative_to(self.root)))
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest()

    def _files_loaded_by(self, imported: _Import) -> list[Path]:
        parts = imported.module.split(".")
        if not parts[0] or self.only not in (None, parts[0]):
            return []
        with_parents = [".".join(parts[: end + 1]) for end in range(len(parts))]
        files = [file for file in map(self._file_of, with_parents) if file]
        if imported.name is None or not self._path_of(imported.module).is_dir():
            return files
        submodule = f"{imported.module}.{imported.name}"
        if file := self._file_of(submodule):
            return [*files, file]
        # A package's ``__getattr__`` may fetch any other name from any of its modules.
        return [*files, *self.files_of_package(imported.module)]

    def _path_of(self, module: str) -> Path:
        return self.root.joinpath(*module.split("."))

    def _file_of(self, module: str) -> Path | None:
        path = self._path_of(module)
        candidates = (path / "__init__.py", path.with_suffix(".py"))
        return next((file for file in candidates if file.is_file()), None)


def _root_of(top_level_module: str) -> Path:
    """Return the folder in which an import would find this package or module."""
    spec = importlib.util.find_spec(top_level_module)
    if spec and spec.submodule_search_locations:
        return Path(spec.submodule_search_locations[0]).parent.resolve()
    if spec and spec.origin:
        return Path(spec.origin).parent.resolve()
    raise Unavailable(f"there is no module {top_level_module}; correct the function of the pass")


DUELBENCH = SourceTree(_root_of("duelbench"), only="duelbench")


def tree_of(module: str) -> SourceTree:
    """Return the tree of a user's module: its whole folder or, if it is installed, its package."""
    top_level_module = module.partition(".")[0]
    root = _root_of(top_level_module)
    return SourceTree(root, only=top_level_module if is_installed(root) else None)


def is_installed(path: Path) -> bool:
    """Return whether the path lies in Python's standard library, or among installed packages."""
    # Links are not followed for a package, since an installer may link to its own cache.
    is_in_a_package = not _FOLDERS_OF_INSTALLED_PACKAGES.isdisjoint(path.parts)
    return is_in_a_package or path.resolve().is_relative_to(_STANDARD_LIBRARY)


@functools.cache  # the passes of a chain share most of their files
def _imports_in(source: bytes, package: str) -> list[_Import]:
    """Return all that a file of this package imports, at its top or later."""
    top_level = ast.parse(source).body
    if package == "duelbench":
        # Its ``__getattr__`` imports the whole driver, but only for code that asks for the API.
        top_level = [statement for statement in top_level if not _defines_getattr(statement)]
    imports = []
    for statement in _statements_in(top_level):
        if isinstance(statement, ast.Import):
            imports += [_Import(alias.name) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            module = _absolute("." * statement.level + (statement.module or ""), package)
            imports += [_Import(module, alias.name) for alias in statement.names]
    for spelled in _IMPORT_BY_NAME.findall(source.decode(errors="replace")):
        module = _absolute(spelled.replace("{__package__}", package), package)
        if module.endswith("."):  # the rest of the name is computed
            imports.append(_Import(module.removesuffix("."), _ANY))
        else:
            imports.append(_Import(module))
    return imports


def _absolute(module: str, package: str) -> str:
    """Return the module's full name, or an empty one for a relative import that must fail."""
    try:
        return importlib.util.resolve_name(module, package)
    except ImportError:
        return ""


def _statements_in(block: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the statements that can run, at any depth. Skipping expressions halves the time."""
    for node in block:
        yield node
        if not _is_for_type_checkers(node):
            yield from _statements_in(getattr(node, "body", ()))
        for part in ("orelse", "handlers", "finalbody", "cases"):
            yield from _statements_in(getattr(node, part, ()))


def _is_for_type_checkers(node: ast.AST) -> bool:
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            return True
    return False


def _defines_getattr(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.FunctionDef) and statement.name == "__getattr__"
