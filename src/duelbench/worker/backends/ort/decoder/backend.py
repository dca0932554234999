"""A decoder's checkpoint in ONNX Runtime."""

import importlib.util
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import onnxruntime

from duelbench.catalog.tasks import GENERATE, Task
from duelbench.core.abilities import declaration_of, why_not_for_type
from duelbench.core.inputs import Inputs
from duelbench.core.installing import cure_by_installing
from duelbench.portable.ort_decoder import Continuation
from duelbench.protocol.job import Job
from duelbench.worker.backend import Architecture, Program, Unavailable, Unsupported
from duelbench.worker.backends.checkpoint_backend import CheckpointBackend, ProgramClass
from duelbench.worker.backends.ort.decoder import bits
from duelbench.worker.backends.ort.decoder.generate import Generate
from duelbench.worker.backends.ort.decoder.passes import passes_for
from duelbench.worker.backends.ort.engine import OrtEngine
from duelbench.worker.batched import Batch, arguments_in
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.graphs import keys
from duelbench.worker.graphs.chain import graphs_of
from duelbench.worker.graphs.passes import Export, Pass
from duelbench.worker.graphs.precision import Product
from duelbench.worker.hand_over import WrittenModel
from duelbench.worker.models import decoding


class OrtDecoderBackend(OrtEngine, CheckpointBackend):
    programs: ClassVar[Mapping[Task, ProgramClass]] = {GENERATE: Generate}
    can_fork = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.checkpoint = Checkpoint(job)
        self.subject = self.checkpoint.model_type

    @classmethod
    def import_model(cls, job: Job) -> None:
        """Read the imports of the export's source once, so that forked workers need not."""
        keys.code_of_export(job)

    def architecture(self) -> Architecture:
        """Its cache is never computed anew, so it stops short of where a model would need that."""
        usual = super().architecture()
        return replace(usual, longest=self._short_rope_limit or usual.longest)

    @property
    def _short_rope_limit(self) -> int | None:
        return decoding.short_rope_limit(self.checkpoint.config)

    def passes(self) -> list[Pass]:
        return passes_for(self.job, self.subject, self.architecture().width)

    def fetch(self) -> None:
        if reason := why_not_for_type(GENERATE, self.job, self.subject):
            raise Unsupported(reason)
        self.checkpoint.refuse_quantized("an ONNX export")
        support = declaration_of(self.job).tasks[GENERATE]
        assert support.package and support.extra
        if not importlib.util.find_spec(support.package):
            cure = cure_by_installing(support.extra)
            raise Unavailable(f"{support.package} is not installed; {cure}")
        graphs = graphs_of(self.checkpoint)
        self._take(graphs.get(Export(self.export_dtype), self.passes(), self.calibration))

    def load(self) -> None:
        self._open_graph()

    def observe(self, inputs: Inputs) -> dict[str, str]:
        if not self._observed:
            self._observed = self.profile(arguments_in(inputs.first_row))
        return self._observed

    def _call_for_the_profile(self, batch: Batch) -> None:
        Continuation(self.session, batch, steps=1)

    def _facts_of_kernels(self, events: list[dict[str, Any]]) -> dict[str, str]:
        return bits.facts_of(events, self._bits_in_blocks)

    def _product_of(self, event: dict[str, Any]) -> Product:
        product = super()._product_of(event)
        bits_of_weights = self._bits_in_blocks.get(event["name"])
        return product._replace(dtype=f"int{bits_of_weights}") if bits_of_weights else product

    @cached_property
    def _bits_in_blocks(self) -> dict[str, int]:
        assert self.graph
        return bits.noted_bits(self.graph.entry.folder)

    def make_program(self, program_class: ProgramClass, inputs: Inputs) -> Program:
        limit = self._short_rope_limit
        positions = (inputs.longest or 0) + (inputs.new_tokens or 0)
        if limit and positions > limit:
            raise Unsupported(
                f"ONNX Runtime takes {limit} tokens of this model, and these rows need "
                f"{positions}; add seq_len={limit - (inputs.new_tokens or 0)}"
            )
        return program_class(self.session, self.checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        facts = self.checkpoint.facts() | super().facts() | {"attention": "exported"}
        del facts["fusions"]  # the builder writes fused kernels, and leaves no choice
        return facts

    def write_model(self, program: Program, folder: Path) -> WrittenModel:
        """Write the files that a handed-over script runs."""
        assert self.graph
        self.graph.copy_to(folder)
        script = {
            "inputs": ["input_ids", "attention_mask"],
            "level": self.optimization_level.name,
            "engine_limit": self._short_rope_limit,
        }
        return WrittenModel(script, {"onnxruntime": onnxruntime.__version__})
