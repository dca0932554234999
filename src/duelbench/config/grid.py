"""Expand axes into configs, asking Hydra for one composition per combination of groups.

Composing every cell would take a minute for a thousand of them.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from duelbench.config import hydra_node, model_keys, schema
from duelbench.config.overrides import (
    MOST_CELLS,
    Axis,
    Overrides,
    is_interpolated,
    read_overrides,
    too_many,
)
from duelbench.config.presets import Composed, Presets, plain
from duelbench.core.declare import Flat

_SHAPE_KEYS = ("batch", "seq_len")


@dataclass(frozen=True)
class Branch:
    """The part of a grid that has one combination of groups, and so one composition."""

    composed: Composed
    #: The command's axes in written order, and then those of the presets.
    axes: tuple[Axis, ...]
    #: For each axis that is a group, the index of this branch's value.
    chosen: dict[str, int]

    @property
    def groups(self) -> dict[str, str]:
        """The preset that it takes from each group."""
        return _presets_at(self.axes, self.chosen)

    @property
    def indices(self) -> list[Sequence[int]]:
        """For each axis, the indices of the values that this branch covers."""
        return [
            [self.chosen[axis.key]] if axis.is_group else range(len(axis.values))
            for axis in self.axes
        ]

    @property
    def size(self) -> int:
        """The number of its configs."""
        return math.prod(map(len, self.indices))

    @property
    def is_interpolated(self) -> bool:
        """Whether its values are known only once each point's interpolations are resolved."""
        return is_interpolated([self.composed.tree, *(axis.values for axis in self.axes)])

    @property
    def first_values(self) -> Flat:
        """The plain values of its first config."""
        return self.values_at([indices[0] for indices in self.indices])

    def values_at(self, indices: Sequence[int]) -> Flat:
        """Return the values of the axes that are no groups, given an index for every axis."""
        return {
            axis.key: axis.values[index]
            for axis, index in zip(self.axes, indices, strict=True)
            if not axis.is_group
        }


class _Point(NamedTuple):
    """One point of the grid."""

    #: For each of its branch's axes, the index of its value.
    indices: tuple[int, ...]
    branch: Branch
    #: What its branch's presets set, or None if each point has to be resolved by itself.
    from_presets: Flat | None


def branches(command: Overrides, presets: Presets) -> list[Branch]:
    """Return a branch for each combination of groups, or refuse a grid that is too large."""
    size_without_presets = math.prod(len(axis.values) for axis in command.axes)
    if size_without_presets > MOST_CELLS:
        raise too_many(size_without_presets, "this grid")
    all_branches = list(_branches_of(command.axes, {}, command, presets))
    size = sum(branch.size for branch in all_branches)
    if size > MOST_CELLS:
        raise too_many(size, "this grid")
    return all_branches


def _branches_of(
    axes: tuple[Axis, ...], chosen_before: dict[str, int], command: Overrides, presets: Presets
) -> Iterator[Branch]:
    """Yield a branch for each way to choose the groups that ``chosen_before`` leaves open.

    A preset may sweep further groups, whose presets may sweep again.
    """
    open_groups = [axis for axis in axes if axis.is_group and axis.key not in chosen_before]
    keys_with_an_axis = {axis.key for axis in axes}
    for indices in _combinations([len(axis.values) for axis in open_groups]):
        chosen = dict(chosen_before)
        for axis, index in zip(open_groups, indices, strict=True):
            chosen[axis.key] = index
        groups = _presets_at(axes, chosen)
        composed = presets.compose_quickly(groups, command.hydra)

        preset_axes = _axes_in(_grid_of_presets(composed, groups, command, presets), presets)
        new_axes = tuple(axis for axis in preset_axes if axis.key not in keys_with_an_axis)
        new_groups = tuple(axis for axis in new_axes if axis.is_group)
        if new_groups:
            yield from _branches_of(axes + new_groups, chosen, command, presets)
            continue
        branch = Branch(composed, axes + new_axes, chosen)
        if branch.is_interpolated:  # Hydra resolves those, and needs this very branch's config.
            branch = replace(branch, composed=presets.compose(groups, command.hydra))
        yield branch


def _presets_at(axes: Sequence[Axis], chosen: Mapping[str, int]) -> dict[str, str]:
    return {axis.key: axis.values[chosen[axis.key]] for axis in axes if axis.is_group}


def _combinations(sizes: Sequence[int]) -> Iterable[tuple[int, ...]]:
    """Return every combination of indices into lists of these sizes.

    The diagonal comes first. It holds every index of every list, so only it needs composing.
    """
    diagonal = [
        tuple(min(index, size - 1) for size in sizes) for index in range(max(sizes, default=0))
    ]
    return dict.fromkeys([*diagonal, *itertools.product(*map(range, sizes))])


def _grid_of_presets(
    composed: Composed, groups: Mapping[str, str], command: Overrides, presets: Presets
) -> tuple[str, ...]:
    """Return the overrides that a composition's presets sweep."""
    grid = composed.grid
    if "experiment" in groups and any(axis.key == "shape" for axis in command.axes):
        # The experiment is merged last, but a shape on the command line has to win over it.
        shape = presets.compose({"shape": groups["shape"]})
        grid = {key: value for key, value in grid.items() if key not in _SHAPE_KEYS}
        grid |= {key: shape.tree[key] for key in _SHAPE_KEYS if key not in shape.grid}
        grid |= shape.grid
    return tuple(schema.as_override(key, value) for key, value in grid.items())


@functools.lru_cache(maxsize=8)
def _axes_in(grid: tuple[str, ...], presets: Presets) -> tuple[Axis, ...]:
    """Parse a presets' grid only once: most branches have the same, and Hydra's parser is slow."""
    return read_overrides(grid, presets).axes


def configs(all_branches: Sequence[Branch], command: Overrides, presets: Presets) -> list[Flat]:
    """Return the config of every point of the grid. The last axis written changes fastest."""
    points = [point for branch in all_branches for point in _points_of(branch)]
    points.sort(key=lambda point: point.indices)
    return [_config_at(point, number, command, presets) for number, point in enumerate(points)]


def _points_of(branch: Branch) -> list[_Point]:
    tree = branch.composed.tree
    model_keys.check_settings(branch.axes, dict(schema.flatten(tree)))
    from_presets = None if branch.is_interpolated else schema.parse_tree(tree)
    return [_Point(indices, branch, from_presets) for indices in itertools.product(*branch.indices)]


def _config_at(point: _Point, job_number: int, command: Overrides, presets: Presets) -> Flat:
    composed = point.branch.composed
    values = point.branch.values_at(point.indices)
    if point.from_presets is not None:
        flat = schema.with_values(point.from_presets, values)
    else:
        set_values(composed, values)
        hydra_node.fill_in(composed.config, command, presets, job_number)
        flat = schema.parse_tree(_resolved_tree(composed.config))

    presets_seq_len = composed.tree.get("seq_len", schema.UNSET_SEQ_LEN)
    is_seq_len_set = "seq_len" in values or presets_seq_len != schema.UNSET_SEQ_LEN
    if flat["data"] and not is_seq_len_set:
        flat["seq_len"] = None  # The user's rows are then cut only at the model's own limit.
    return model_keys.with_model_renamed(flat, values)


def set_values(composed: Composed, values: Flat) -> None:
    """Set these values in Hydra's own config, where interpolations can see them."""
    flat = schema.with_values(dict(schema.flatten(composed.tree)), values)
    for name in values:
        key = schema.key_of(name)
        if key:
            OmegaConf.update(composed.config, key.name, flat[key.name], merge=False, force_add=True)


def _resolved_tree(config: DictConfig) -> dict[str, Any]:
    """Resolve all but the hydra node, parts of which can be resolved only in a running job."""
    nodes = {str(name): config[name] for name in config if name != "hydra"}
    return {
        name: plain(node, resolve=True) if OmegaConf.is_config(node) else node
        for name, node in nodes.items()
    }
