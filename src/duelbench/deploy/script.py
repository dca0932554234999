"""The text files of a handed-over folder: ``predict.py``, its requirements and its README."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from duelbench.catalog.heads import EMBEDDER, TAGGER, HeadKind, Pairs
from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.core.abilities import declaration_of
from duelbench.core.cells import Cell
from duelbench.core.results import Result
from duelbench.core.secrecy import HIDDEN
from duelbench.deploy.inlining import inlined
from duelbench.measure.workers.environment import threads_of
from duelbench.protocol.replies import Handed
from duelbench.report.content import digits
from duelbench.report.render.markdown import escaped

_ENGINES = {"pytorch": "PyTorch", "ort": "ONNX Runtime", "openvino": "OpenVINO"}
_QUIET = {"ort": {"ORT_DISABLE_TELEMETRY": "1"}, "openvino": {"OPENVINO_TELEMETRY_OPTOUT": "1"}}
#: The module of ``duelbench.portable`` that makes batches of each medium.
_READERS = {TEXT: "texts", IMAGES: "images", AUDIO: "clips"}
_IMPORTS = """
import argparse
import contextlib
import itertools
import json
import os
import sys
import time
from pathlib import Path
import numpy as np
import transformers
"""


@functools.cache
def _templates() -> jinja2.Environment:
    """Whatever a user or a checkpoint wrote passes one of the two filters."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"literal": repr, "prose": escaped}
    return templates


class Script:
    """What the script of one measured cell does."""

    def __init__(
        self,
        cell: Cell,
        result: Result,
        kind: HeadKind,
        medium: str,
        handed: Handed,
        batch_length: int | None,
        needs_pairs: bool,
    ) -> None:
        """``batch_length`` is the one length that every measured batch had, if there was one."""
        self._cell, self._result, self._told = cell, result, handed["script"]
        self._engine, self._batch_length = str(declaration_of(cell.setup).script), batch_length
        self.kind, self.medium, self.needs_pairs = kind, medium, needs_pairs
        versions = sorted(handed["requirements"].items())
        #: Without a build's mark, such as ``+cpu``, which PyPI does not have.
        self.requirements = [f"{name}=={one.partition('+')[0]}" for name, one in versions]

    @property
    def needs_vnni(self) -> bool:
        """Whether it refuses to start on an x86 processor that would overflow on its weights."""
        return self._result.facts.get("int8_weight_bits") == "8"

    @property
    def takes_pairs(self) -> bool:
        return self.medium == TEXT and self.kind.pairs is not Pairs.NEVER

    @property
    def options(self) -> dict[str, str]:
        """What a caller may choose, each with its default."""
        if self.kind is TAGGER:
            return {"aggregation": "simple"}
        return {"prompt": self._told["prompt"]} if self.medium == TEXT else {}

    @property
    def was_measured_static(self) -> bool:
        """Whether its setup was compiled for one shape. A TorchScript trace takes any."""
        is_fixed = self._result.facts.get("shapes") == "fixed"
        return is_fixed and self._cell.setup.mode != "torchscript"

    @property
    def is_static(self) -> bool:
        """Whether it compiles for the measured shape too."""
        knows_length = bool(self._batch_length and self._told.get("convolutions", True))
        return self.was_measured_static and (knows_length or not self._told["has_lengths"])

    @property
    def keeps_lengths_apart(self) -> bool:
        """A model that takes no mask hears padding, so only clips of one length share a batch."""
        has_no_mask = self._told["has_lengths"] and "attention_mask" not in self._told["inputs"]
        return self.medium == AUDIO and has_no_mask and self._cell.workload.padding != "max_length"

    def program(self) -> str:
        modules = [_READERS[self.medium], self.kind.module]
        source = inlined([*modules, "processor"] if self.needs_vnni else modules, _IMPORTS)
        values = self._values() | {"source": source, "needs_vnni": self.needs_vnni}
        return _templates().get_template(f"{self._engine}.py.jinja").render(values)

    def readme(self, measured: Sequence[str], notes: Sequence[str]) -> str:
        """``measured`` and ``notes`` are sentences."""
        setup, workload = self._cell.setup, self._cell.workload
        threads = digits.count(threads_of(setup), "thread")
        more = {
            "model": workload.model,
            "engine": _ENGINES[self._engine],
            "settings_in_words": f"{setup.label}, {threads}, batch {workload.batch}",
            "measured": measured,
            "notes": notes,
        }
        return _templates().get_template("README.md.jinja").render(self._values() | more)

    def loader(self) -> str:
        """The module through which MLflow serves ``predict.py``."""
        return _templates().get_template("serving.py.jinja").render(self._values())

    def _values(self) -> dict[str, Any]:
        setup, workload = self._cell.setup, self._cell.workload
        fixed_length = self._batch_length if self.is_static else None
        pads_further = workload.padding == "max_length" or (self.medium == TEXT and fixed_length)
        typed_limit = workload.seq_len if workload.data else None
        return self._told | {
            "script": self,
            "kind": self.kind,
            "medium": self.medium,
            "is_embedder": self.kind is EMBEDDER,
            "reads": self._reads(),
            "limit": typed_limit or self._told.get("own_limit"),
            "batch": workload.batch,
            "sorts": workload.padding == "sorted",
            "least_length": self._batch_length if pads_further else 0,
            "fixed_length": fixed_length,
            "fixed_shapes": self._fixed_shapes(),
            "trusts": workload.trust_remote_code,
            "mode": setup.mode,
            "dtype": setup.dtype,
            "weight_bits": int(self._result.facts.get("int8_weight_bits", 8)),
            "options": setup.options,
            "threads": threads_of(setup),
            "card": setup.device_index if setup.device == "cuda" else None,
            "allows_tf32": setup.options.get("tf32") == "true",
            "variables": self._variables(),
            "uses_pytorch": any(line.startswith("torch==") for line in self.requirements),
        }

    def _fixed_shapes(self) -> list[list[int]] | None:
        """Return the shape of each input in one of OpenVINO's streams, if it compiles for one."""
        if not (self.is_static and self._told["has_lengths"]):
            return self._told.get("shapes") if self.is_static else None
        lines = math.ceil(self._cell.workload.batch / self._told.get("streams", 1))
        return [[lines, self._batch_length or 0] for _ in self._told["inputs"]]

    def _reads(self) -> str:
        if self.medium != TEXT:
            return "a file's path"
        if self.kind.pairs is Pairs.REQUIRED:
            return "a question, a tab and its context"
        return "two texts with a tab between them" if self.needs_pairs else "a text"

    def _variables(self) -> dict[str, str]:
        setup = self._cell.setup
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads_of(setup)))
        given = {name: value for name, value in setup.env.items() if value != HIDDEN}
        return (threads if self._engine == "pytorch" else _QUIET[self._engine]) | given
