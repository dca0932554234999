"""Have Hydra compose the built-in presets once for each choice of them, and not for each test.

A test with presets of its own, or with settings for Hydra, gets a new composition as a user does.
"""

import os
import pickle

from place import PRESETS

from duelbench.config.presets import Presets

_pickled = {}


def install(monkeypatch):
    compose, defaults = Presets._compose_now, Presets._hydra_defaults

    def composed_once(presets, *overrides):
        if not _has_usual_files(presets) or any("hydra" in text for text in overrides):
            return compose(presets, *overrides)
        composed = _once(compose, presets, *overrides)
        composed.hydra["runtime"]["cwd"] = composed.config.hydra.runtime.cwd = os.getcwd()
        return composed

    def defaults_once(presets):
        return _once(defaults, presets) if _has_usual_files(presets) else defaults(presets)

    monkeypatch.setattr(Presets, "_compose_now", composed_once)
    monkeypatch.setattr(Presets, "_hydra_defaults", defaults_once)


def _has_usual_files(presets):
    return presets._has_built_in_root and set(presets._folders) <= {PRESETS}


def _once(method, presets, *arguments):
    """Call the method only once for these arguments, and return a copy that may be changed."""
    key = method, tuple(presets._folders), arguments
    if key not in _pickled:
        _pickled[key] = pickle.dumps(method(presets, *arguments))
    return pickle.loads(_pickled[key])
