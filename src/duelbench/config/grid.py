"""Expand axes into configs, asking for one composition per combination of groups.

Composing every cell would take a minute for a thousand of them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from omegaconf import OmegaConf

from duelbench.config import schema
from duelbench.config.axes import (
    MOST_CELLS,
    Axis,
    Overrides,
    is_interpolated,
    preset_axes,
    too_many,
)
from duelbench.config.presets import Composed, Presets, resolving
from duelbench.config.schema import Flat
from duelbench.errors import BadInput, nearest

_SHAPE_KEYS = ("batch", "seq_len")


@dataclass(frozen=True)
class Branch:
    """One combination of groups, and the axes that lie over it, in written order."""

    composed: Composed
    axes: tuple[Axis, ...]
    chosen: dict[str, int]  # for each group's axis, the place of its value

    @property
    def size(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes if not axis.is_group)


def branches(overrides: Overrides, presets: Presets) -> list[Branch]:
    if (least := math.prod(len(axis.values) for axis in overrides.axes)) > MOST_CELLS:
        raise too_many(least, "this grid")
    found = list(_branch(overrides.axes, {}, overrides, presets))
    if (size := sum(branch.size for branch in found)) > MOST_CELLS:
        raise too_many(size, "this grid")
    return found


def _branch(
    axes: tuple[Axis, ...], chosen: dict[str, int], command: Overrides, presets: Presets
) -> Iterator[Branch]:
    """A preset may sweep further groups, whose presets may sweep again."""
    open_groups = [axis for axis in axes if axis.is_group and axis.key not in chosen]
    for places in itertools.product(*(range(len(axis.values)) for axis in open_groups)):
        now = chosen | {axis.key: place for axis, place in zip(open_groups, places, strict=True)}
        groups = {axis.key: axis.values[now[axis.key]] for axis in axes if axis.is_group}
        composed = _compose(groups, command, presets)
        taken = {axis.key for axis in axes}
        more = tuple(axis for axis in preset_axes(composed.grid, presets) if axis.key not in taken)
        if new_groups := [axis for axis in more if axis.is_group]:
            yield from _branch(axes + tuple(new_groups), now, command, presets)
        else:
            yield Branch(composed, axes + more, now)


def _compose(groups: dict[str, str], command: Overrides, presets: Presets) -> Composed:
    composed = presets.compose(groups, command.hydra)
    if "experiment" not in groups or not any(axis.key == "shape" for axis in command.axes):
        return composed
    # The experiment is merged last, but a shape on the command line has to win over it.
    shape = presets.compose({"shape": groups["shape"]})
    grid = {key: value for key, value in composed.grid.items() if key not in _SHAPE_KEYS}
    tree = composed.tree | {key: shape.tree[key] for key in _SHAPE_KEYS}
    return replace(composed, tree=tree, grid=grid | shape.grid)


def configs(found: Sequence[Branch]) -> list[Flat]:
    """Every point of the grid; the last axis written changes fastest."""
    points = [point for branch in found for point in _points(branch)]
    return [flat for _, flat in sorted(points, key=lambda point: point[0])]


def _points(branch: Branch) -> Iterator[tuple[tuple[int, ...], Flat]]:
    tree = branch.composed.tree
    is_late = is_interpolated(tree) or any(is_interpolated(axis.values) for axis in branch.axes)
    base = {} if is_late else schema.parse_tree(tree)
    for axis in branch.axes:
        check_model_setting(axis, dict(schema.flatten(tree)))
    ranges = [
        [branch.chosen[axis.key]] if axis.is_group else range(len(axis.values))
        for axis in branch.axes
    ]
    for places in itertools.product(*ranges):
        values = {
            axis.key: axis.values[place]
            for axis, place in zip(branch.axes, places, strict=True)
            if not axis.is_group
        }
        flat = schema.parse_tree(_resolved(tree, values)) if is_late else dict(base)
        if not is_late:
            for key, value in values.items():
                schema.assign(flat, key, value)
        name_changed_model(flat, values)
        yield places, flat


def _resolved(tree: dict[str, Any], values: dict[str, Any]) -> Any:
    with resolving():
        config = OmegaConf.create(tree)
        for key, value in values.items():
            OmegaConf.update(config, key, value, merge=False)
        return OmegaConf.to_container(config, resolve=True)


def check_model_setting(axis: Axis, flat: Flat) -> None:
    """transformers accepts any name in a config, so a typo would measure the unchanged model."""
    name, known = axis.key.removeprefix("model.config."), flat.get("model.config") or {}
    if name != axis.key and name not in known and not axis.adds:
        raise BadInput(
            f"{axis.key}: the model {flat.get('model.name')} does not set {name}. "
            f"{nearest(name, known)} To add a setting, write +{axis.key}=..."
        )


def name_changed_model(flat: Flat, values: dict[str, Any]) -> None:
    """A preset with other sizes must not be logged under the preset's name."""
    changes = [
        f"{key.removeprefix('model.config.')}={value}"
        for key, value in values.items()
        if key.startswith("model.config")
    ]
    if changes and (flat["checkpoint"] or flat["weights"] == "pretrained"):
        raise BadInput(
            f"model.config.{changes[0]} cannot change a checkpoint's architecture. "
            "Use a model preset with weights=random."
        )
    if changes and "model.name" not in values:
        flat["model.name"] += f"[{','.join(changes)}]"
