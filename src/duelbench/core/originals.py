"""What a re-run keeps of the run that it repeats, so that its reports need nothing else."""

from collections.abc import Mapping
from dataclasses import replace

from duelbench.core import equipment
from duelbench.core.declare import params_under
from duelbench.core.keys import SETUP_KEYS, WORKLOAD_KEYS
from duelbench.core.results import Result

#: The tags that tell one version of a model from another, with the part that each stands for.
_VERSION_TAGS = {
    "module_digest": "code",
    "weights_digest": "weights",
    "settings_digest": "labels or settings",
    "tokenizer_digest": "tokeniser",
    "model_commit": "checkpoint",
}


def beside_original(result: Result, originals: Mapping[str, Result]) -> Result:
    """Return the result with its original's figures and what has changed, if it is a re-run.

    ``originals`` are by the ids of their runs.
    """
    original = originals.get(result.rerun_of)
    if not original:
        return result
    changes = [
        *equipment.changes([original], [result]),
        *_changed_params(original, result),
        *_changed_model(original, result),
    ]
    old_ms, new_ms = _median_ms(original), _median_ms(result)
    return replace(
        result,
        original_status=original.status,
        original_setup=original.setup,
        original_median_ms=old_ms,
        median_change_pct=(new_ms / old_ms - 1) * 100 if old_ms and new_ms else None,
        rerun_changes=tuple(dict.fromkeys(changes)),
    )


def _median_ms(result: Result) -> float | None:
    return result.timing.latency_median_ms if result.timing else None


def _changed_params(old: Result, new: Result) -> list[str]:
    """Describe each param of the workload or the setup that differs."""
    names = params_under((*WORKLOAD_KEYS, *SETUP_KEYS), {**old.params, **new.params})
    return [
        f"{name}: {old.params.get(name, 'none')} -> {new.params.get(name, 'none')}"
        for name in names
        if old.params.get(name) != new.params.get(name)
    ]


def _changed_model(old: Result, new: Result) -> list[str]:
    """Describe each part of the model that changed while its name stayed the same.

    A working tree may have been edited since, a folder saved again, or the Hub pushed to.
    """
    if old.model != new.model:  # the changed params say so already
        return []
    return [
        f"the {part} changed ({tag}: {old.facts[tag]} -> {new.facts[tag]})"
        for tag, part in _VERSION_TAGS.items()
        if tag in old.facts and tag in new.facts and old.facts[tag] != new.facts[tag]
    ]
