"""What a re-run keeps of the run that it repeats, so that its reports need nothing else."""

from collections.abc import Mapping
from dataclasses import replace

from duelbench.core import equipment
from duelbench.core.declare import params_under
from duelbench.core.keys import SETUP_KEYS, WORKLOAD_KEYS
from duelbench.core.results import Result

#: The tags that tell one version of a model from another, with what each stands for.
_VERSIONS = {
    "module_digest": "code",
    "weights_digest": "weights",
    "settings_digest": "labels or settings",
    "tokenizer_digest": "tokeniser",
    "model_commit": "checkpoint",
}


def beside_original(result: Result, originals: Mapping[str, Result]) -> Result:
    if not (old := originals.get(result.rerun_of)):
        return result
    was_ms, is_ms = (one.timing.latency_median_ms if one.timing else None for one in (old, result))
    changes = [*equipment.changes([old], [result]), *_changed_params(old, result)]
    changes += _changed_model(old, result)
    return replace(
        result,
        original_status=old.status,
        original_setup=old.setup,
        original_median_ms=was_ms,
        median_change_pct=(is_ms / was_ms - 1) * 100 if was_ms and is_ms else None,
        rerun_changes=tuple(dict.fromkeys(changes)),
    )


def _changed_model(old: Result, new: Result) -> list[str]:
    """A working tree may have been edited since, a folder saved again, or the Hub pushed to."""
    if old.model != new.model:  # which the params tell
        return []
    return [
        f"the {what} changed ({tag}: {old.facts[tag]} -> {new.facts[tag]})"
        for tag, what in _VERSIONS.items()
        if tag in old.facts and tag in new.facts and old.facts[tag] != new.facts[tag]
    ]


def _changed_params(old: Result, new: Result) -> list[str]:
    return [
        f"{key}: {old.params.get(key, 'none')} -> {new.params.get(key, 'none')}"
        for key in params_under((*WORKLOAD_KEYS, *SETUP_KEYS), {**old.params, **new.params})
        if old.params.get(key) != new.params.get(key)
    ]
