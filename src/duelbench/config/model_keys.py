"""``model.config.*``: refuse a setting that would change nothing, and rename a changed model."""

from collections.abc import Sequence

from duelbench.config import built_in
from duelbench.config.overrides import Axis
from duelbench.core.declare import Flat
from duelbench.core.names import short_hash
from duelbench.errors import BadInput, nearest

_CONFIG = "model.config"
_SETTING_PREFIX = f"{_CONFIG}."
#: Where a preset's changes take more characters than this, a hash names them.
_LONGEST_LISTING = 60


def check_settings(axes: Sequence[Axis], flat: Flat) -> None:
    """Refuse a setting that the model's config lacks, unless it is written with a plus.

    transformers accepts any name in a config, so a typo would measure the unchanged model.
    """
    config = flat.get(_CONFIG) or {}
    known = built_in.leaves_of(config) | config
    for axis in axes:
        if not axis.key.startswith(_SETTING_PREFIX) or axis.adds:
            continue
        name = axis.key.removeprefix(_SETTING_PREFIX)
        if name not in known:
            raise BadInput(
                f"{axis.key}: the model {flat.get('model.name')} does not set {name}. "
                f"{nearest(name, known)} To add a setting, write +{axis.key}=..."
            )


def with_model_renamed(flat: Flat, values: Flat, is_from_presets: bool = True) -> Flat:
    """Return the config with its model's changes in its name, as in ``gpt2[n_layer=2]``.

    A model with other sizes must not be logged under a preset's name, nor under a built-in's.
    ``values`` are those that the command or a grid set. ``is_from_presets`` is false for a stored
    model, whose name already tells what its presets changed.
    """
    typed_changes = {
        key.removeprefix(_SETTING_PREFIX): value
        for key, value in values.items()
        if key.startswith(_CONFIG)
    }
    if flat["checkpoint"] or flat["weights"] == "pretrained":
        _refuse_changed_checkpoint(typed_changes)
        if is_from_presets and not flat["checkpoint"] and "model.source" not in values:
            _refuse_changed_checkpoint(built_in.clashes(flat))
        return flat
    if "model.name" in values or "model.name" not in flat:
        return flat

    name = flat["model.name"]
    preset_changes = built_in.changes(flat, ignored=typed_changes) if is_from_presets else {}
    if preset_changes:
        name += f"[{_shortened(_listed(preset_changes))}]"
    if typed_changes:
        name += f"[{_listed(typed_changes)}]"
    return flat | {"model.name": name}


def _refuse_changed_checkpoint(changes: Flat) -> None:
    if changes:
        name, value = next(iter(changes.items()))
        raise BadInput(
            f"{_SETTING_PREFIX}{name}={value} cannot change a checkpoint's architecture. "
            "Use a model preset with weights=random."
        )


def _listed(changes: Flat) -> str:
    return ",".join(f"{name}={value}" for name, value in changes.items())


def _shortened(listing: str) -> str:
    return listing if len(listing) <= _LONGEST_LISTING else f"changed-{short_hash(listing)}"
