"""What is known of one race so far. It outlives each set of processes."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from duelbench.cells import Cell, Race, grouped
from duelbench.measure import machine, outputs
from duelbench.measure.process import Failure
from duelbench.measure.worker import environment_of, python_of, threads_of
from duelbench.results import Measurement
from duelbench.version import __version__

#: Variables that change what a framework does, and that a worker inherits.
_TUNING = (
    "CUDA_VISIBLE_DEVICES", "DNNL_DEFAULT_FPMATH_MODE", "GOMP_CPU_AFFINITY", "KMP_AFFINITY",
    "KMP_BLOCKTIME", "LD_PRELOAD", "MALLOC_ARENA_MAX", "NVIDIA_TF32_OVERRIDE", "OMP_PLACES",
    "OMP_PROC_BIND", "OMP_WAIT_POLICY", "ONEDNN_DEFAULT_FPMATH_MODE", "ONEDNN_MAX_CPU_ISA",
    "PYTORCH_CUDA_ALLOC_CONF", "TF_ENABLE_ONEDNN_OPTS", "TF_XLA_FLAGS",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "XLA_FLAGS",
)  # fmt: skip
_CONTENDED = "Other programs used the CPU during timing. Stop them, and run the cell again."


class Scoreboard:
    def __init__(self, race: Race, memory_limit: int) -> None:
        self.race, self._memory_limit = race, memory_limit
        workloads = grouped(race, lambda cell: cell.workload.id)
        # These three are by the workload's id, since outputs are checked only within a workload.
        self.references = {key: outputs.reference_for(cells) for key, cells in workloads.items()}
        self.input_files: dict[str, tuple[Path, Path]] = {}  # for timing, and for the check
        self.expected: dict[str, outputs.Packed] = {}
        self.turns_taken = self.started_ms = 0
        self._found = {c.id: Measurement(cell=c) for c in (*self.references.values(), *race)}

    def __getitem__(self, cell: Cell) -> Measurement:
        return self._found[cell.id]

    def note(self, cell: Cell, **changes: Any) -> None:
        self._found[cell.id] = replace(self[cell], **changes)

    def note_peak(self, cell: Cell, **values: float | None) -> None:
        for name, value in values.items():
            if value is not None:
                self.note(cell, **{name: max(value, getattr(self[cell], name) or 0)})

    def fail(self, cell: Cell, failure: Failure) -> None:
        """What was measured until now is no result, and is dropped."""
        found = self[cell]
        self._found[cell.id] = Measurement(
            cell=cell,
            status=failure.status,
            reason=failure.reason.strip()[:2000],
            notes=found.notes,
            facts=found.facts,
            output_error=found.output_error if failure.status == "mismatch" else None,
            log=failure.log or found.log,
        )

    def standing(self, cells: Iterable[Cell]) -> list[Cell]:
        """Those that have not failed."""
        return [cell for cell in cells if self[cell].status == "ok"]

    def close(self) -> list[Measurement]:
        for files in self.input_files.values():
            for file in files:
                file.unlink(missing_ok=True)
        return [self._final(self[cell]) for cell in self.race]

    def _final(self, found: Measurement) -> Measurement:
        setup, reference = found.cell.setup, self.references[found.cell.workload.id]
        environment = environment_of(setup)
        tuning = " ".join(f"{name}={environment[name]}" for name in _TUNING if name in environment)
        facts = {**found.facts, **machine.facts(), "version.duelbench": __version__}
        if found.status == "ok":
            found = replace(found, warnings=self._warnings(found, self[reference]))
        return replace(
            found,
            facts=facts | ({"variables": tuning} if tuning else {}),
            reference="" if found.output_error is None else reference.label,
            resolved={
                "threads": str(threads_of(setup)),
                "python": python_of(setup),
                "memory_limit": f"{self._memory_limit / 1e6:.0f}MB",
            },
            started_ms=self.started_ms,
            ended_ms=round(time.time() * 1000),
        )

    @staticmethod
    def _warnings(found: Measurement, reference: Measurement) -> tuple[str, ...]:
        threads, cores = threads_of(found.cell.setup), machine.usable_cores()
        conditions = {
            _CONTENDED: found.contended,
            f"threads={threads} is more than the {cores} usable cores. Use threads={cores}.":
                threads > cores,
            f"Outputs were not checked: the reference, {reference.cell.label}, did not run "
            f"({reference.status}). List first a float32 setup without accelerator that does.":
                found.output_error is None,
        }  # fmt: skip
        return (*found.warnings, *(text for text, applies in conditions.items() if applies))
