"""Read a preset so that it means what the same words mean on the command line."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from omegaconf._utils import get_yaml_loader

from duelbench.config import schema
from duelbench.errors import BadInput

_TAG = "tag:yaml.org,2002:"
_NAMES = ("model.name", "model.source", "hydra.sweep.dir", "hydra.run.dir")
_OF_TEXTS = ("hydra.sweeper.params.", "hydra.job.env_set.", "hydra.launcher.additional_parameters.")


def read_yaml(file: Path, package: str) -> Any:
    """``package`` is where its keys go: a group's name, or nothing for the top."""
    with file.open("rb") as stream:  # from a stream, errors quote no line, and so no password
        loader = get_yaml_loader()(stream)
        if (root := loader.get_single_node()) is None:
            return {}
        for key, node in _scalars(root, package, {}, file):
            _retag(key, node)
        return loader.construct_document(root)


def _scalars(
    node: yaml.Node, key: str, seen: dict[str, int], file: Path
) -> Iterator[tuple[str, yaml.ScalarNode]]:
    """Each with its dotted key, which must be the only one that is spelled so."""
    if isinstance(node, yaml.ScalarNode):
        yield key, node
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _scalars(item, key, {}, file)
    else:
        for name, value in node.value:
            if name.tag == _TAG + "merge":
                continue
            inner, line = f"{key}.{name.value}".lstrip("."), name.start_mark.line + 1
            if inner in seen:
                raise BadInput(
                    f"{file} sets {inner} twice, in lines {seen[inner]} and {line}. Keep one."
                )
            seen[inner] = line
            yield from _scalars(value, inner, seen, file)


def _retag(key: str, node: yaml.ScalarNode) -> None:
    """YAML reads 0123456 as octal, 1.10 as 1.1, 12:30 as 750 and ``on`` as true."""
    kind = node.tag.removeprefix(_TAG)
    if kind not in ("int", "float", "bool") or node.value.lower() in ("true", "false"):
        return
    declared = schema.declared(key)
    is_text = key in _NAMES or key.startswith(_OF_TEXTS) or (declared and declared.is_text)
    is_plain_whole = kind == "int" and re.fullmatch(r"-?(0|[1-9]\d{0,17})", node.value)
    if (is_text and not is_plain_whole) or ":" in node.value:
        node.tag = _TAG + "str"
    elif padded := re.fullmatch(r"([-+]?)0+([\d_]+)", node.value):
        node.value = padded[1] + padded[2]
