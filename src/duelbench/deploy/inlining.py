"""The source of ``duelbench.portable``'s modules, as one text for a script that stands alone."""

import ast
import importlib.resources
import sys
from collections.abc import Iterable
from typing import NamedTuple

_PACKAGE = "duelbench.portable"


class Inlined(NamedTuple):
    standard_imports: list[str]
    #: Of libraries, which must come after the script has set its environment variables.
    other_imports: list[str]
    code: str


def inlined(modules: Iterable[str], imports: str) -> Inlined:
    """Join these modules and those that they import. ``imports`` are the script's own."""
    statements: list[ast.Import | ast.ImportFrom] = _imports_in(imports)
    bodies: dict[str, str] = {}

    def add(module: str) -> None:
        source = importlib.resources.files(_PACKAGE).joinpath(f"{module}.py").read_text("utf-8")
        own = _imports_in(source)
        for one in own:
            name = getattr(one, "module", "")
            if name.startswith(_PACKAGE):
                add(name.rpartition(".")[2])
            else:
                statements.append(one)
        title = ast.get_docstring(ast.parse(source))
        body = "\n".join(source.splitlines()[own[-1].end_lineno :]).strip()
        bodies.setdefault(module, f"# --- {title}\n\n{body}")

    for module in modules:
        add(module)
    lines = _merged(statements)
    standard = [line for line in lines if _library_of(line) in sys.stdlib_module_names]
    others = [line for line in lines if line not in standard]
    return Inlined(standard, others, "\n\n\n".join(bodies.values()))


def _imports_in(source: str) -> list[ast.Import | ast.ImportFrom]:
    return [one for one in ast.parse(source).body if isinstance(one, ast.Import | ast.ImportFrom)]


def _merged(statements: list[ast.Import | ast.ImportFrom]) -> list[str]:
    """Return one line for each imported module."""
    plain = {ast.unparse(one) for one in statements if isinstance(one, ast.Import)}
    names: dict[str, set[str]] = {}
    for one in statements:
        if isinstance(one, ast.ImportFrom):
            names.setdefault(str(one.module), set()).update(map(ast.unparse, one.names))
    named = (f"from {module} import {', '.join(sorted(own))}" for module, own in names.items())
    return [*sorted(plain), *sorted(named)]


def _library_of(line: str) -> str:
    return line.split()[1].partition(".")[0]
