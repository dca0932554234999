"""The text files of a handed-over folder: ``predict.py``, its requirements and its README."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from duelbench.catalog.heads import HeadKind, Pairs
from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.core.abilities import declaration_of
from duelbench.core.cells import Cell
from duelbench.core.results import Result
from duelbench.core.secrecy import HIDDEN
from duelbench.core.wording import threads_in_words
from duelbench.deploy.identity import WEIGHT_BITS_TAG
from duelbench.deploy.inlining import inlined
from duelbench.measure.workers.environment import threads_of
from duelbench.protocol.replies import Handed
from duelbench.report.render.markdown import escaped

#: The module of ``duelbench.portable`` that makes batches of each medium.
_READERS = {TEXT: "texts", IMAGES: "images", AUDIO: "clips"}
#: Modes that are prepared on one shape, and take any all the same.
_MODES_FOR_ANY_SHAPE = ("torchscript",)
#: The most bits that an integer weight has. They need VNNI on an x86 processor.
_FULL_WEIGHT_BITS = 8
#: What the templates themselves import.
_IMPORTS = """
import argparse
import contextlib
import itertools
import json
import os
import sys
from pathlib import Path
"""
#: What those import besides that run the model.
_IMPORTS_FOR_THE_MODEL = """
import time
import numpy as np
import transformers
"""


@functools.cache
def _templates() -> jinja2.Environment:
    """Return the templates.

    Whatever a user or a checkpoint wrote must pass a filter: ``literal`` in Python, and ``prose``
    in Markdown. A backend's template extends ``predict.py.jinja``, and sets ``engine`` to its name
    in words and ``engine_variables`` to the environment variables that its library needs.
    """
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"literal": repr, "prose": escaped}
    return templates


def plain_version(version: str) -> str:
    """Return a version without its build's mark, such as ``+cpu``, which PyPI does not have."""
    return version.partition("+")[0]


@dataclass(frozen=True, kw_only=True)
class Script:
    """What the script of one measured cell does."""

    cell: Cell
    result: Result
    kind: HeadKind
    medium: str
    #: What the worker said of the files that it wrote.
    handed: Handed
    #: The one length that every measured batch had, if there was one.
    batch_length: int | None
    needs_pairs: bool

    @property
    def _model(self) -> dict[str, Any]:
        """What the templates have to know of the model's files, by the names that they use."""
        return self.handed["script"]

    @property
    def requirements(self) -> list[str]:
        """The lines of ``requirements.txt``."""
        versions = sorted(self.handed["requirements"].items())
        return [f"{package}=={plain_version(version)}" for package, version in versions]

    @property
    def needs_vnni(self) -> bool:
        """Whether it refuses to start on an x86 processor that would overflow on its weights."""
        return self.result.facts.get(WEIGHT_BITS_TAG) == str(_FULL_WEIGHT_BITS)

    @property
    def takes_pairs(self) -> bool:
        """Whether an input may be two texts."""
        return self.medium == TEXT and self.kind.pairs is not Pairs.NEVER

    @property
    def generates(self) -> bool:
        return self.cell.workload.task_kind.generates

    @property
    def instances(self) -> int:
        return self.cell.setup.instances

    @property
    def options(self) -> dict[str, str | int]:
        """What a caller may choose, each with its default."""
        options: dict[str, str | int] = dict(self.kind.script_options)
        if new_tokens := self.cell.workload.new_tokens:
            options["new_tokens"] = new_tokens
        if self.medium == TEXT and self.kind.takes_prompt:
            options["prompt"] = self._model["prompt"]
        return options

    @property
    def was_measured_static(self) -> bool:
        """Whether its setup was compiled for one shape."""
        is_fixed = self.result.facts.get("shapes") == "fixed"
        return is_fixed and self.cell.setup.mode not in _MODES_FOR_ANY_SHAPE

    @property
    def is_static(self) -> bool:
        """Whether it compiles for the measured shape too."""
        if not self.was_measured_static or self.generates:
            return False
        if not self._model["has_lengths"]:
            return True
        # Clips are padded to a given length only for a model that reads the waveform itself.
        can_pad = self.medium == TEXT or bool(self._model["convolutions"])
        return bool(self.batch_length) and can_pad

    @property
    def keeps_lengths_apart(self) -> bool:
        """Whether only clips of one length share a batch. A model without a mask hears padding."""
        if self.medium != AUDIO or self.cell.workload.padding == "max_length":
            return False
        return bool(self._model["has_lengths"]) and "attention_mask" not in self._model["inputs"]

    def programs(self) -> dict[str, str]:
        """Return the source of ``predict.py`` by that name, and of any file that it starts."""
        of_the_model = str(self._backends_template())
        if self.instances == 1:
            return {"predict.py": of_the_model}
        values = self._values() | {"source": inlined(["placing"], _IMPORTS)}
        of_the_queue = _templates().get_template("instances.py.jinja").render(values)
        return {"predict.py": of_the_queue, "instance.py": of_the_model}

    def readme(self, measured: Sequence[str], notes: Sequence[str]) -> str:
        """Return the README, with these sentences on what was measured and what may differ."""
        setup, workload = self.cell.setup, self.cell.workload
        threads = threads_in_words(threads_of(setup), self.instances)
        values = self._values() | {
            "model": workload.model,
            "engine": self._backends_template().engine,
            "settings_in_words": f"{setup.label}, {threads}, batch {workload.batch}",
            "measured": measured,
            "notes": notes,
        }
        return _templates().get_template("README.md.jinja").render(values)

    def loader(self) -> str:
        """Return the source of the module through which MLflow serves ``predict.py``."""
        return _templates().get_template("serving.py.jinja").render(self._values())

    def _backends_template(self) -> Any:
        """Render the template that the backend declares. What it sets become attributes."""
        modules = [_READERS[self.medium], self.kind.module]
        if self.needs_vnni:
            modules.append("processor")
        if self.generates and declaration_of(self.cell.setup).is_exported:
            modules.append("ort_decoder")
        template = _templates().get_template(f"{declaration_of(self.cell.setup).script}.py.jinja")
        source = inlined(modules, _IMPORTS + _IMPORTS_FOR_THE_MODEL)
        return template.make_module(self._values() | {"source": source})

    def _values(self) -> dict[str, Any]:
        """Return what every template may use."""
        return self._model | {"script": self} | self._values_of_workload() | self._values_of_setup()

    def _values_of_workload(self) -> dict[str, Any]:
        workload = self.cell.workload
        fixed_length = self.batch_length if self.is_static else None
        has_static_texts = self.medium == TEXT and fixed_length is not None
        pads_to_batch_length = workload.padding == "max_length" or has_static_texts
        # Without data, seq_len was the length of random ids, and no limit that the user chose.
        typed_limit = workload.seq_len if workload.data else None
        sorts = workload.padding == "sorted"
        limits = (self._model.get("own_limit"), self._model.get("engine_limit"))
        return {
            "kind": self.kind,
            "medium": self.medium,
            "input_in_words": self._input_in_words(),
            "limit": typed_limit or self._model.get("own_limit"),
            "typed_limit": typed_limit,
            "most_positions": min(filter(None, limits), default=None),
            "is_chat": workload.chat,
            "batch": workload.batch,
            "sorts": sorts,
            "rows_in_memory": "20 * BATCH" if sorts or self.keeps_lengths_apart else "BATCH",
            "least_length": self.batch_length if pads_to_batch_length else 0,
            "fixed_length": fixed_length,
            "fixed_shapes": self._fixed_shapes(),
            "trusts": workload.trust_remote_code,
        }

    def _values_of_setup(self) -> dict[str, Any]:
        setup = self.cell.setup
        return {
            "mode": setup.mode,
            "precision": setup.precision,
            "weight_bits": int(self.result.facts.get(WEIGHT_BITS_TAG, _FULL_WEIGHT_BITS)),
            "options": setup.options,
            "threads": threads_of(setup),
            "card": setup.device_index if setup.device == "cuda" else None,
            "allows_tf32": setup.options.get("tf32") == "true",
            "variables": {name: value for name, value in setup.env.items() if value != HIDDEN},
            "uses_pytorch": "torch" in self.handed["requirements"],
        }

    def _fixed_shapes(self) -> list[list[int]] | None:
        """Return the shape of each input in one of an engine's streams, if it compiles for one."""
        if not self.is_static:
            return None
        if not self._model["has_lengths"]:
            return self._model.get("shapes")
        lines = math.ceil(self.cell.workload.batch / self._model.get("streams", 1))
        return [[lines, self.batch_length or 0] for _ in self._model["inputs"]]

    def _input_in_words(self) -> str:
        """Return what one line of the script's FILE holds."""
        if self.medium != TEXT:
            return "a file's path"
        if self.kind.pairs is Pairs.REQUIRED:
            first, second = self.kind.pair_names
            return f"a {first}, a tab and its {second}"
        return "two texts with a tab between them" if self.needs_pairs else "a text"
