"""Drop ``seq_len`` from the configs whose inputs are images or audio."""

import functools
import sys
from collections.abc import Mapping, Sequence

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.catalog.media import TEXT, medium_of
from duelbench.config.paths import LocatedConfig
from duelbench.core.declare import Flat
from duelbench.core.keys import KEYS
from duelbench.data.source import medium_in
from duelbench.errors import BadInput
from duelbench.protocol.saved_config import saved_config, variables_for


class Lengths:
    """Fits each config's ``seq_len`` to its medium, and remembers the lengths that it dropped.

    It looks at each checkpoint and each folder only once.
    """

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._medium_in_data = functools.cache(medium_in)
        #: By a checkpoint's source and revision.
        self._media: dict[tuple[str, str | None], str | None] = {}
        #: By a model's name and its medium.
        self._dropped_lengths: dict[tuple[str | None, str], list[int]] = {}

    def fitted(self, flat: Flat) -> Flat:
        """Return the config without a ``seq_len`` that does not apply, or refuse a missing one.

        Where the medium stays unknown, the worker checks that ``seq_len`` suits the model.
        """
        medium = self._medium_of(flat)
        seq_len = flat["seq_len"]
        if medium == TEXT and not seq_len and not flat["data"]:
            raise BadInput(
                "seq_len=null is not valid for text without data. Use a length, such as 128."
            )
        if medium is None or medium == TEXT or not seq_len:
            return flat
        model = flat["checkpoint"] or flat.get("model.name")
        self._dropped_lengths.setdefault((model, medium), []).append(seq_len)
        return flat | {"seq_len": None}

    def all_fitted(self, configs: Sequence[LocatedConfig]) -> list[LocatedConfig]:
        """Fit every config. Those that differed in nothing but a dropped length become one."""
        kept = []
        seen_without_length: set[str] = set()
        for flat, interpreter in configs:
            config = LocatedConfig(self.fitted(flat), interpreter)
            if not config.flat["seq_len"]:
                as_text = repr(config)
                if as_text in seen_without_length:
                    continue
                seen_without_length.add(as_text)
            kept.append(config)
        return kept

    def notes(self) -> list[str]:
        """Return a note for each model whose lengths were dropped, unless that was the default."""
        notes = []
        for (model, medium), dropped in self._dropped_lengths.items():
            lengths = list(dict.fromkeys(dropped))
            if lengths != [KEYS["seq_len"].default]:
                notes.append(
                    f"Dropped seq_len={','.join(map(str, lengths))} for {model}, "
                    f"as it does not apply to {medium}."
                )
        return notes

    def _medium_of(self, flat: Flat) -> str | None:
        """Return whether the config's inputs are text, images or audio, or None if unknown."""
        if flat["module"]:
            return None  # Its inputs function may use a length, or not.
        if flat["data"]:
            return self._medium_in_data(flat["data"])
        if not flat.get("framework._target_", "").startswith(BUILT_IN_PREFIX):
            return None  # An outside backend may feed any model from token ids.
        if flat["model.config"] and not flat["checkpoint"]:
            return medium_of(flat["model.config"])
        checkpoint = (flat["model.source"], flat["revision"])
        if checkpoint not in self._media:
            self._media[checkpoint] = self._medium_of_checkpoint(flat)
        return self._media[checkpoint]

    def _medium_of_checkpoint(self, flat: Flat) -> str | None:
        source = flat["model.source"]
        if not source:
            return None
        # It is fetched as its worker would fetch it: in its Python, and with its ``env``.
        variables = variables_for(flat["env"], self._secrets)
        config = saved_config(source, flat["revision"], flat["python"] or sys.executable, variables)
        return None if config is None else medium_of(config)
