"""Configs as Hydra's users look at them: ``--cfg``, ``--info``, and the files in ``.hydra``."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import yaml
from hydra.core.override_parser.types import Override

from duelbench.config import grid, schema
from duelbench.config.overrides import quoted, read_overrides
from duelbench.config.planning import Planned
from duelbench.config.presets import open_presets
from duelbench.core.secrecy import scrubbed
from duelbench.errors import BadInput, nearest


def configs(planned: Planned, part: str, package: str | None, resolve: bool) -> str:
    """Return what ``--cfg`` prints: a document for each cell, or one for the hydra node alone.

    ``part`` is ``job``, ``hydra`` or ``all``. ``package`` selects one node of each document.
    """
    trees = [scrubbed(tree) for tree in _trees_of(planned, part, resolve)]
    if package is None or package == "_global_":
        return _as_yaml(trees)
    nodes = [_node_at(package, tree) for tree in trees]
    if all(isinstance(node, dict | list) for node in nodes):
        return f"# @package {package}\n{_as_yaml(nodes)}"
    return "".join(f"{node}\n" for node in nodes)


def _trees_of(planned: Planned, part: str, resolve: bool) -> list[dict[str, Any]]:
    hydra = {"hydra": planned.hydra.resolved if resolve else planned.hydra.tree}
    if part == "hydra":
        return [hydra]
    jobs = [schema.tree_of(cell, planned.plan) for cell in planned.plan.cells]
    if part == "all":
        return [hydra | job for job in jobs]
    return jobs


def _node_at(package: str, tree: dict[str, Any]) -> Any:
    node: Any = tree
    for name in package.split("."):
        children = node if isinstance(node, dict) else {}
        if name not in children:
            advice = nearest(name, children) if children else ""
            raise BadInput(f"--package {package}: the config has no {name} there. {advice}")
        node = children[name]
    return node


def _as_yaml(documents: Iterable[Any]) -> str:
    return yaml.safe_dump_all(list(documents), sort_keys=False, allow_unicode=True)


def hydra_files(planned: Planned) -> dict[str, str]:
    """Return the texts of Hydra's three files, by their paths within the sweep's folder."""
    hydra = planned.hydra
    if not hydra.subdir:
        return {}
    documents = {
        "config.yaml": schema.tree_of(planned.plan.cells[0], planned.plan),
        "hydra.yaml": {"hydra": hydra.tree},
        "overrides.yaml": hydra.resolved["overrides"]["task"],
    }
    return {
        f"{hydra.subdir}/{name}": _as_yaml([scrubbed(document)])
        for name, document in documents.items()
    }


def print_info(
    kind: str, arguments: Sequence[str], config_dirs: Sequence[str], config_name: str | None
) -> None:
    """Print Hydra's own account of how it composes the first cell, as ``--info`` does."""
    with open_presets(config_dirs, config_name, arguments) as presets:
        command = read_overrides(arguments, presets)
        first = grid.branches(command, presets)[0]
        overrides = [*presets.overrides_for(first.groups).values(), *command.hydra]
        # The presets' variables are overridden too, so that Hydra prints no secret of theirs.
        presets_env = first.composed.tree.get("env") or {}
        variables = {f"env.{name}": value for name, value in presets_env.items()}
        for name, value in scrubbed(variables | first.first_values).items():
            overrides.append(f"++{name}={_in_grammar(value)}")
        with _root_logger_lent():
            presets.hydra.show_info(kind, presets.config_name, overrides)


def _in_grammar(value: Any) -> str:
    return quoted(value) if isinstance(value, str) else Override._get_value_element_as_str(value)


@contextlib.contextmanager
def _root_logger_lent() -> Iterator[None]:
    """Lend Hydra the root logger, which it prints through and would leave changed."""
    root = logging.getLogger()
    level = root.level
    handlers = root.handlers
    root.handlers = []
    try:
        yield
    finally:
        root.setLevel(level)
        root.handlers = handlers
