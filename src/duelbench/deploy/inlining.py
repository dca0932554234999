"""The source of ``duelbench.portable``'s modules, as one text for a script that stands alone."""

import ast
import importlib.resources
import sys
from collections.abc import Iterable
from typing import NamedTuple

_PACKAGE = "duelbench.portable"

_Import = ast.Import | ast.ImportFrom


class Inlined(NamedTuple):
    """The parts of a script that come from ``duelbench.portable``."""

    standard_imports: list[str]
    #: The imports of libraries, which must come after the script has set its environment variables.
    other_imports: list[str]
    code: str


def inlined(modules: Iterable[str], script_imports: str) -> Inlined:
    """Join these modules and those that they import, and merge their imports with the script's."""
    sources: dict[str, str] = {}
    for module in modules:
        sources |= _sources_needed_by(module)
    statements = [
        statement
        for source in (script_imports, *sources.values())
        for statement in _imports_in(source)
        if not _portable_module_of(statement)
    ]
    lines = _merged(statements)
    return Inlined(
        standard_imports=[line for line in lines if _is_standard(line)],
        other_imports=[line for line in lines if not _is_standard(line)],
        code="\n\n\n".join(map(_section_of, sources.values())),
    )


def _sources_needed_by(module: str) -> dict[str, str]:
    """Return the source of the modules that this one imports, and then its own, by their names."""
    source = importlib.resources.files(_PACKAGE).joinpath(f"{module}.py").read_text("utf-8")
    sources: dict[str, str] = {}
    for statement in _imports_in(source):
        if imported := _portable_module_of(statement):
            sources |= _sources_needed_by(imported)
    return sources | {module: source}


def _imports_in(source: str) -> list[_Import]:
    return [statement for statement in ast.parse(source).body if isinstance(statement, _Import)]


def _portable_module_of(statement: _Import) -> str | None:
    """Return the module of ``duelbench.portable`` that the statement imports from, if it does."""
    if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith(_PACKAGE):
        return str(statement.module).rpartition(".")[2]
    return None


def _section_of(source: str) -> str:
    """Return a module's code after its imports, headed by its docstring as a comment."""
    tree = ast.parse(source)
    docstring = f"--- {ast.get_docstring(tree)}"
    heading = "\n".join(f"# {line}".rstrip() for line in docstring.splitlines())
    last_of_header = [tree.body[0], *_imports_in(source)][-1]
    body = "\n".join(source.splitlines()[last_of_header.end_lineno :]).strip()
    return f"{heading}\n\n{body}"


def _merged(statements: Iterable[_Import]) -> list[str]:
    """Return one line for each imported module."""
    plain_lines: set[str] = set()
    names_by_module: dict[str, set[str]] = {}
    for statement in statements:
        if isinstance(statement, ast.ImportFrom):
            names = names_by_module.setdefault(str(statement.module), set())
            names.update(map(ast.unparse, statement.names))
        else:
            plain_lines.add(ast.unparse(statement))
    from_lines = (
        f"from {module} import {', '.join(sorted(names))}"
        for module, names in names_by_module.items()
    )
    return [*sorted(plain_lines), *sorted(from_lines)]


def _is_standard(import_line: str) -> bool:
    """Return whether the line imports from Python's standard library."""
    module = import_line.split()[1]
    return module.partition(".")[0] in sys.stdlib_module_names
