"""Expand axes into configs, asking for one composition per combination of groups.

Composing every cell would take a minute for a thousand of them.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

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
    """One combination of groups, and the axes that lie over it, in written order."""

    composed: Composed
    axes: tuple[Axis, ...]
    chosen: dict[str, int]  # for each group's axis, the place of its value

    @property
    def groups(self) -> dict[str, str]:
        return {a.key: a.values[self.chosen[a.key]] for a in self.axes if a.is_group}

    @property
    def places(self) -> list[Sequence[int]]:
        return [[self.chosen[a.key]] if a.is_group else range(len(a.values)) for a in self.axes]

    @property
    def first_values(self) -> Flat:
        return self.values_at([places[0] for places in self.places])

    def values_at(self, places: Sequence[int]) -> Flat:
        pairs = zip(self.axes, places, strict=True)
        return {axis.key: axis.values[place] for axis, place in pairs if not axis.is_group}


def branches(overrides: Overrides, presets: Presets) -> list[Branch]:
    if (least := math.prod(len(axis.values) for axis in overrides.axes)) > MOST_CELLS:
        raise too_many(least, "this grid")
    found = list(_branch(overrides.axes, {}, overrides, presets))
    if (size := sum(math.prod(map(len, branch.places)) for branch in found)) > MOST_CELLS:
        raise too_many(size, "this grid")
    return found


def _branch(
    axes: tuple[Axis, ...], chosen: dict[str, int], command: Overrides, presets: Presets
) -> Iterator[Branch]:
    """A preset may sweep further groups, whose presets may sweep again."""
    open_groups = [axis for axis in axes if axis.is_group and axis.key not in chosen]
    for places in _combinations([len(axis.values) for axis in open_groups]):
        now = chosen | {axis.key: place for axis, place in zip(open_groups, places, strict=True)}
        groups = {axis.key: axis.values[now[axis.key]] for axis in axes if axis.is_group}
        composed = presets.compose_quickly(groups, command.hydra)
        grid = composed.grid
        if "experiment" in groups and any(axis.key == "shape" for axis in command.axes):
            # The experiment is merged last, but a shape on the command line has to win over it.
            shape = presets.compose({"shape": groups["shape"]})
            grid = {key: value for key, value in grid.items() if key not in _SHAPE_KEYS}
            grid |= {key: shape.tree[key] for key in _SHAPE_KEYS if key not in shape.grid}
            grid |= shape.grid
        taken = {axis.key for axis in axes}
        written = tuple(f"{key}={'null' if v is None else v}" for key, v in grid.items())
        more = tuple(axis for axis in _preset_axes(written, presets) if axis.key not in taken)
        if new_groups := [axis for axis in more if axis.is_group]:
            yield from _branch(axes + tuple(new_groups), now, command, presets)
            continue
        branch = Branch(composed, axes + more, now)
        if _is_late(branch):
            branch = replace(branch, composed=presets.compose(groups, command.hydra))
        yield branch


def _combinations(sizes: Sequence[int]) -> Iterable[tuple[int, ...]]:
    """All of them. The first few hold every option between them, so only those need composing."""
    diagonal = (tuple(min(n, size - 1) for size in sizes) for n in range(max(sizes, default=0)))
    return dict.fromkeys([*diagonal, *itertools.product(*map(range, sizes))])


@functools.lru_cache(maxsize=8)
def _preset_axes(written: tuple[str, ...], presets: Presets) -> tuple[Axis, ...]:
    """Most branches have the same grid, and Hydra's parser is slow."""
    return read_overrides(written, presets).axes


def _is_late(branch: Branch) -> bool:
    """Whether its values are known only once each point's interpolations are resolved."""
    return is_interpolated([branch.composed.tree, *(axis.values for axis in branch.axes)])


def configs(found: Sequence[Branch], typed: Overrides, presets: Presets) -> list[Flat]:
    """Every point of the grid; the last axis written changes fastest."""
    points = []
    for branch in found:
        model_keys.check_model_settings(branch.axes, dict(schema.flatten(branch.composed.tree)))
        base = None if _is_late(branch) else schema.parse_tree(branch.composed.tree)
        points += [(places, branch, base) for places in itertools.product(*branch.places)]
    flats = []
    for number, (places, branch, base) in enumerate(sorted(points, key=lambda point: point[0])):
        values = branch.values_at(places)
        if base:
            flat = schema.assigned(base, values)
        else:
            set_values(branch.composed, values)
            hydra_node.fill_in(branch.composed.config, typed, presets, number)
            flat = schema.parse_tree(_resolved_tree(branch.composed.config))
        is_unset = branch.composed.tree.get("seq_len", schema.UNSET_SEQ_LEN) == schema.UNSET_SEQ_LEN
        if flat["data"] and is_unset and "seq_len" not in values:
            flat["seq_len"] = None  # so rows are cut only at the model's own limit
        flats.append(model_keys.with_model_renamed(flat, values))
    return flats


def set_values(composed: Composed, values: Flat) -> None:
    """In Hydra's own config, where interpolations can see them."""
    flat = schema.assigned(dict(schema.flatten(composed.tree)), values)
    for key in filter(None, map(schema.declared, values)):
        OmegaConf.update(composed.config, key.name, flat[key.name], merge=False, force_add=True)


def _resolved_tree(config: DictConfig) -> dict[str, object]:
    """Without the hydra node, parts of which can be resolved only in a running job."""
    nodes = {str(name): config[name] for name in config if name != "hydra"}
    return {k: plain(v, resolve=True) if OmegaConf.is_config(v) else v for k, v in nodes.items()}
