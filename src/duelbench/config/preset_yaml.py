"""Read a preset so that it means what the same words mean on the command line."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from omegaconf._utils import get_yaml_loader

from duelbench.config import schema
from duelbench.errors import BadInput

#: Stands before the name of a type in the tag of a YAML node.
_TAG_PREFIX = "tag:yaml.org,2002:"
#: Besides the keys that are declared as text, these keys and all below these nodes are text.
_OTHER_TEXT_KEYS = ("model.name", "model.source", "hydra.sweep.dir", "hydra.run.dir")
_NODES_OF_TEXTS = (
    "hydra.sweeper.params.",
    "hydra.job.env_set.",
    "hydra.launcher.additional_parameters.",
)
#: Such a number gives its own text back, and so may stay a number.
_PLAIN_WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})")
_PADDED_NUMBER = re.compile(r"(?P<sign>[-+]?)0+(?P<digits>[\d_]+)")


def read_yaml(file: Path, package: str) -> Any:
    """Return what the file holds, or refuse a key that it sets twice.

    ``package`` is where its keys go: a group's name, or nothing for the top.
    """
    # Errors from a stream quote no line of it, and so no password.
    with file.open("rb") as stream:
        loader = get_yaml_loader()(stream)
        root = loader.get_single_node()
        if root is None:
            return {}
        for key, node in _scalars(root, package, {}, file):
            _keep_as_written(key, node)
        return loader.construct_document(root)


def _scalars(
    node: yaml.Node, key: str, first_lines: dict[str, int], file: Path
) -> Iterator[tuple[str, yaml.ScalarNode]]:
    """Yield each scalar below a node with its dotted key, or refuse a key that comes twice.

    ``first_lines`` gathers the line of each key that has been met.
    """
    if isinstance(node, yaml.ScalarNode):
        yield key, node
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _scalars(item, key, {}, file)
    else:
        for name, value in node.value:
            if name.tag == f"{_TAG_PREFIX}merge":
                continue
            inner_key = f"{key}.{name.value}".lstrip(".")
            line = name.start_mark.line + 1
            if inner_key in first_lines:
                raise BadInput(
                    f"{file} sets {inner_key} twice, in lines {first_lines[inner_key]} and {line}. "
                    "Keep one."
                )
            first_lines[inner_key] = line
            yield from _scalars(value, inner_key, first_lines, file)


def _keep_as_written(key: str, node: yaml.ScalarNode) -> None:
    """Change a node that YAML would read as something other than what was written.

    YAML reads 0123456 as octal, 1.10 as 1.1, 12:30 as 750 and ``on`` as true.
    """
    kind = node.tag.removeprefix(_TAG_PREFIX)
    if kind not in ("int", "float", "bool") or node.value.lower() in ("true", "false"):
        return
    is_text = key in _OTHER_TEXT_KEYS or key.startswith(_NODES_OF_TEXTS) or schema.is_text(key)
    is_plain_number = kind == "int" and _PLAIN_WHOLE_NUMBER.fullmatch(node.value)
    if (is_text and not is_plain_number) or ":" in node.value:
        node.tag = f"{_TAG_PREFIX}str"
        return
    padded = _PADDED_NUMBER.fullmatch(node.value)
    if padded:
        node.value = padded["sign"] + padded["digits"]
