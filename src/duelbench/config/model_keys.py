"""``model.config.*``: refuse a setting that would change nothing, and rename a changed model."""

from collections.abc import Sequence

from duelbench.config import built_in
from duelbench.config.overrides import (
    Axis,
)
from duelbench.core.declare import Flat
from duelbench.core.names import hashed
from duelbench.errors import BadInput, nearest

_LONGEST_CHANGES = 60


def check_model_settings(axes: Sequence[Axis], flat: Flat) -> None:
    """transformers accepts any name in a config, so a typo would measure the unchanged model."""
    config = flat.get("model.config") or {}
    known = built_in.leaves_of(config) | config
    for axis in axes:
        name = axis.key.removeprefix("model.config.")
        if name != axis.key and name not in known and not axis.adds:
            raise BadInput(
                f"{axis.key}: the model {flat.get('model.name')} does not set {name}. "
                f"{nearest(name, known)} To add a setting, write +{axis.key}=..."
            )


def with_model_renamed(flat: Flat, values: Flat, is_from_presets: bool = True) -> Flat:
    """A model with other sizes must not be logged under a preset's name, nor under a built-in's."""
    typed = {
        key.removeprefix("model.config."): value
        for key, value in values.items()
        if key.startswith("model.config")
    }
    if flat["checkpoint"] or flat["weights"] == "pretrained":
        is_its_own = is_from_presets and not flat["checkpoint"] and "model.source" not in values
        for name, value in (typed or (built_in.clashes(flat) if is_its_own else {})).items():
            raise BadInput(
                f"model.config.{name}={value} cannot change a checkpoint's architecture. "
                "Use a model preset with weights=random."
            )
        return flat
    if "model.name" in values or "model.name" not in flat:
        return flat
    in_presets = built_in.changes(flat, but=typed) if is_from_presets else {}
    added = [
        f"[{listed}]" for listed in (_shortened(_listed(in_presets)), _listed(typed)) if listed
    ]
    return flat | {"model.name": flat["model.name"] + "".join(added)} if added else flat


def _listed(changes: Flat) -> str:
    return ",".join(f"{name}={value}" for name, value in changes.items())


def _shortened(listed: str) -> str:
    return listed if len(listed) <= _LONGEST_CHANGES else f"changed-{hashed(listed)[:6]}"
