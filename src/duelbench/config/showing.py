"""Configs as Hydra's users look at them: ``--cfg``, ``--info``, and the files in ``.hydra``."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import yaml
from hydra.core.override_parser.types import Override

from duelbench.config import grid, schema
from duelbench.config.overrides import quoted, read_overrides
from duelbench.config.planning import Planned
from duelbench.config.presets import open_presets
from duelbench.core.secrecy import scrubbed
from duelbench.errors import BadInput, nearest


def _dumped(documents: Iterable[Any]) -> str:
    return yaml.safe_dump_all(list(documents), sort_keys=False, allow_unicode=True)


def configs(planned: Planned, part: str, package: str | None, resolve: bool) -> str:
    """One document for each cell, or one for the hydra node alone."""
    hydra = {"hydra": planned.hydra.resolved if resolve else planned.hydra.tree}
    jobs = (schema.tree_of(cell, planned.plan) for cell in planned.plan.cells)
    trees = [hydra] if part == "hydra" else [(hydra if part == "all" else {}) | j for j in jobs]
    if package in (None, "_global_"):
        return _dumped(map(scrubbed, trees))
    nodes = [_selected(scrubbed(tree), str(package)) for tree in trees]
    if all(isinstance(node, dict | list) for node in nodes):
        return f"# @package {package}\n{_dumped(nodes)}"
    return "".join(f"{node}\n" for node in nodes)


def _selected(node: Any, package: str) -> Any:
    for name in package.split("."):
        if name not in (names := node if isinstance(node, dict) else {}):
            advice = nearest(name, names) if names else ""
            raise BadInput(f"--package {package}: the config has no {name} there. {advice}")
        node = names[name]
    return node


def hydra_files(planned: Planned) -> dict[str, str]:
    """Their texts, by their paths within the sweep's folder."""
    hydra, plan = planned.hydra, planned.plan
    documents = {
        "config.yaml": schema.tree_of(plan.cells[0], plan),
        "hydra.yaml": {"hydra": hydra.tree},
        "overrides.yaml": hydra.resolved["overrides"]["task"],
    }
    files = {f"{hydra.subdir}/{name}": _dumped([scrubbed(d)]) for name, d in documents.items()}
    return files if hydra.subdir else {}


def print_info(
    kind: str, arguments: Sequence[str], config_dirs: Sequence[str], config_name: str | None
) -> None:
    """Hydra's own account of how it composes the first cell."""
    with open_presets(config_dirs, config_name, arguments) as presets:
        typed = read_overrides(arguments, presets)
        first = grid.branches(typed, presets)[0]
        overrides = [*presets.written(first.groups).values(), *typed.hydra]
        variables = {f"env.{n}": v for n, v in (first.composed.tree.get("env") or {}).items()}
        for name, value in scrubbed(variables | first.first_values).items():
            as_grammar = quoted if isinstance(value, str) else Override._get_value_element_as_str
            overrides.append(f"++{name}={as_grammar(value)}")
        root = logging.getLogger()
        level, handlers, root.handlers = root.level, root.handlers, []
        try:  # it prints through the root logger, which it leaves changed
            presets.hydra.show_info(kind, presets.config_name, overrides)
        finally:
            root.setLevel(level)
            root.handlers = handlers
