"""One session with free batch and length axes, as ONNX models are usually deployed."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from duelbench.worker import nvidia
from duelbench.worker.backend import (
    Architecture,
    Array,
    Backend,
    Outputs,
    Program,
    Unavailable,
    Unsupported,
)
from duelbench.worker.checkpoint import COMPARED, Checkpoint, with_pytorch
from duelbench.worker.job import Job

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_OUT_OF_MEMORY = ("Failed to allocate memory", "bad_alloc", "out of memory", "_ALLOC_FAILED")
_NO_KERNEL = ("NOT_IMPLEMENTED", "INVALID_GRAPH")
_SHORT = np.full((1, 2), 5, np.int64)


class OrtBackend(Backend):
    session: Any

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.provider = _CUDA if job.device == "cuda" else _CPU
        if self.provider not in ort.get_available_providers():
            raise Unavailable(
                "this ONNX Runtime has no CUDA; replace onnxruntime with onnxruntime-gpu, "
                "or use device=cpu"
            )
        self.checkpoint = Checkpoint(job)
        self.folder = Path(job.scratch)

    def architecture(self) -> Architecture:
        return self.checkpoint.architecture()

    def fetch(self) -> None:
        if self.job.task != "forward":
            raise Unsupported(f"ONNX Runtime runs task=forward only, not {self.job.task}")
        if self.checkpoint.model_type == "transfo-xl":
            raise Unsupported("PyTorch cannot export transfo-xl to ONNX")
        # Written last, so a worker that is started again can rely on the graph beside it.
        described = self.folder / "export.json"
        if not described.exists():
            with_pytorch("to_onnx", self.job, str(self.folder / "model.onnx"), str(described))
        self.export = json.loads(described.read_text())
        self.notes = self.export["notes"]

    def load(self) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.job.threads
        options.enable_profiling = True  # until ``facts`` has seen one call
        options.profile_file_prefix = str(self.folder / "profile")
        allows_tf32 = self.job.options.get("tf32") == "true"
        on_cuda = {"device_id": self.job.device_index, "use_tf32": int(allows_tf32)}
        if self.provider == _CUDA:
            ort.preload_dlls()  # finds the CUDA libraries that pip installed
        providers = [(_CUDA, on_cuda)] if self.provider == _CUDA else [_CPU]
        self.session = ort.InferenceSession(self.folder / "model.onnx", options, providers)
        self.session.disable_fallback()
        if self.session.get_providers()[0] != self.provider:  # it went on without the card
            raise Unavailable(
                f"ONNX Runtime could not start CUDA on device {self.job.device_index}; "
                "the worker's log names what is missing"
            )

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return _Forward(self.session, self.job, ids)

    def facts(self) -> dict[str, str]:
        facts = self.checkpoint.facts() | dict(self.export["facts"])
        facts |= {"version.onnxruntime": ort.__version__, "compute_dtype": self._compute_dtype()}
        if self.provider == _CUDA:
            allows_tf32 = self.session.get_provider_options()[_CUDA].get("use_tf32") == "1"
            facts |= nvidia.facts(self.job.device_index, None, allows_tf32)
        return facts

    def _compute_dtype(self) -> str:
        """Where it lacks a 16-bit kernel, it casts to float32 without a word."""
        self.session.run(None, {"ids": _SHORT})
        events = json.loads(Path(self.session.end_profiling()).read_text())
        kernels = (event["args"] for event in events if event.get("cat") == "Node")
        dtypes = {
            next(iter(kernel["input_type_shape"][0]))
            for kernel in kernels
            if any(name in kernel.get("op_name", "") for name in ("MatMul", "Gemm"))
        }
        seen = sorted("float32" if dtype == "float" else dtype for dtype in dtypes)
        if self.job.dtype not in seen:
            raise Unsupported(
                f"ONNX Runtime has no {self.job.dtype} matrix product on this {self.job.device}, "
                f"and would compute in {', '.join(seen)}"
            )
        return "+".join(seen)

    def release(self) -> None:
        """Its arena gives memory back only at the end of a call that asks for it."""
        options = ort.RunOptions()
        arena = f"gpu:{self.job.device_index}" if self.provider == _CUDA else "cpu:0"
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arena)
        self.session.run(None, {"ids": _SHORT}, options)

    def explain(self, error: Exception) -> Exception:
        text = str(error)
        if any(sign in text for sign in _OUT_OF_MEMORY):
            return MemoryError(text)
        if self.job.dtype != "float32" and any(sign in text for sign in _NO_KERNEL):
            cause = text.rpartition(" : ")[2]
            return Unsupported(f"ONNX Runtime lacks {self.job.dtype} kernels here: {cause}")
        return error


class _Forward(Program):
    compile_calls = 2  # the first call records a memory plan, and the second allocates it

    def __init__(self, session: Any, job: Job, ids: Array) -> None:
        self.session = session
        self.names = [output.name for output in session.get_outputs()]
        # Inputs and outputs stay on the device, as in the other frameworks.
        self.ids = ort.OrtValue.ortvalue_from_numpy(ids, job.device, job.device_index)
        self.binding = session.io_binding()
        self.binding.bind_ortvalue_input("ids", self.ids)
        for name in self.names:
            self.binding.bind_output(name, job.device, job.device_index)

    def call(self) -> object:
        return self.session.run_with_iobinding(self.binding)  # returns when the device is done

    def outputs(self, ids: Array) -> Outputs:
        arrays = self.session.run(None, {"ids": ids})
        return {n: array for n, array in zip(self.names, arrays, strict=True) if n in COMPARED}

    def facts(self) -> dict[str, str]:
        return {"compile_cache": "none"}
