"""One session with free batch and length axes, as ONNX models are usually deployed.

Where no such graph computes a shape rightly, that shape gets an export of its own.
"""

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime as ort

from duelbench.inputs import Inputs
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
from duelbench.worker.backends.ort import predict
from duelbench.worker.checkpoint import Checkpoint, with_pytorch
from duelbench.worker.heads import COMPARED
from duelbench.worker.job import Job
from duelbench.worker.serve import is_unexplained

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_OUT_OF_MEMORY = ("Failed to allocate memory", "bad_alloc", "out of memory", "_ALLOC_FAILED")
_NO_KERNEL = ("NOT_IMPLEMENTED", "INVALID_GRAPH")
_PER_SHAPE = "no one ONNX graph of {} fits every shape, so each that needed it got its own"


class OrtBackend(Backend):
    can_predict = True
    session: Any = None

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        ort.disable_telemetry_events()
        self.provider = _CUDA if job.device == "cuda" else _CPU
        if self.provider not in ort.get_available_providers():
            raise Unavailable(
                "this ONNX Runtime has no CUDA; replace onnxruntime with onnxruntime-gpu, "
                "or use device=cpu"
            )
        self.checkpoint = Checkpoint(job)
        self.folder = Path(job.scratch)
        self._cuda = getattr(ort, "cuda_version", None)
        self._first_row: Mapping[str, Array] | None = None  # which the graph is known to take
        self._observed: dict[str, str] = {}  # of the present session

    def architecture(self) -> Architecture:
        return self.checkpoint.architecture()

    def fetch(self) -> None:
        if self.job.task not in ("forward", "predict"):
            raise Unsupported(
                f"ONNX Runtime runs task=forward and predict only, not {self.job.task}"
            )
        if self.checkpoint.model_type == "transfo-xl":
            raise Unsupported("PyTorch cannot export transfo-xl to ONNX")
        self.checkpoint.refuse_quantized("an ONNX export")
        # Written last, so a worker that is started again can rely on the graph beside it.
        described = self.folder / "export.json"
        if not described.exists():
            with_pytorch("to_onnx", self.job, str(self.folder))
        self.export = json.loads(described.read_text())
        self.notes, self._is_per_shape = self.export["notes"], self.export["only_per_shape"]

    def load(self) -> None:
        self.is_loaded = self.export["has_graph"]
        try:
            if self.is_loaded:
                self._open(self.folder)
        except Exception as error:
            if not is_unexplained(error, self):
                raise
            self.is_loaded, self._is_per_shape = False, True

    def _open(self, folder: Path) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.job.threads
        options.enable_profiling = True  # until ``_profile`` has seen one call
        options.profile_file_prefix = str(self.folder / "profile")
        allows_tf32 = self.job.options.get("tf32") == "true"
        on_cuda = {"device_id": self.job.device_index, "use_tf32": int(allows_tf32)}
        if self.provider == _CUDA:
            ort.preload_dlls()  # finds the CUDA libraries that pip installed
        providers = [(_CUDA, on_cuda)] if self.provider == _CUDA else [_CPU]
        self._observed, graph = {}, folder / "model.onnx"
        self.session = ort.InferenceSession(graph, options, providers, enable_fallback=0)
        if self.session.get_providers()[0] != self.provider:  # it went on without the card
            raise Unavailable(
                nvidia.old_driver("ONNX Runtime", self._cuda)
                or f"ONNX Runtime could not start CUDA on device {self.job.device_index}; "
                "the worker's log names what is missing"
            )

    def observe(self, inputs: Inputs) -> dict[str, str]:
        if self.checkpoint.needs_batches(inputs):
            if self._is_per_shape:
                kind = self.checkpoint.model_type
                raise Unsupported(f"no one ONNX graph of {kind} fits all shapes of these inputs")
            feed = predict.feed_of(self.session, inputs.batches[0])
        elif inputs.token_ids is None:
            return {}
        else:
            feed = {"ids": inputs.token_ids}
        shape = "x".join(map(str, next(iter(feed.values())).shape))
        if self._is_per_shape:
            self.session = None
            with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                with_pytorch("to_onnx", self.job, folder, shape)
                self._open(Path(folder))
            self.notes = [*self.export["notes"], _PER_SHAPE.format(self.checkpoint.model_type)]
        if not self._observed:
            self._first_row = feed if self._is_per_shape else {n: a[:1] for n, a in feed.items()}
            facts = {"compute_dtype": self._profile(self._first_row)}
            facts["exported_for"] = shape if self._is_per_shape else "any shape"
            if self.provider == _CUDA:
                allows_tf32 = self.session.get_provider_options()[_CUDA].get("use_tf32") == "1"
                facts |= nvidia.facts(self.job.device_index, None, allows_tf32, self._cuda)
            self._observed = facts
        return self._observed

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return _Forward(self.session, self.job, ids)

    def prepare_inputs(self, inputs: Inputs) -> Program:
        if self.checkpoint.needs_batches(inputs):
            return predict.Predict(self.session, self.checkpoint, inputs)
        return super().prepare_inputs(inputs)

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        """A trace may have fixed the length that it saw, as a loop over the tokens does."""
        is_of_the_graph = error is None or "[ONNXRuntimeError]" in str(error)
        if self.checkpoint.needs_batches(timed):  # for which there is no export of one shape
            return False
        if not is_of_the_graph or (self._is_per_shape and error is None):
            return False
        if self._is_per_shape:
            raise Unsupported(
                f"ONNX Runtime cannot run PyTorch's export of {self.checkpoint.model_type}, even "
                f"one for this very shape ({str(error).rpartition(' : ')[2].strip()[:300]})"
            ) from error
        self._is_per_shape = True
        return True

    def is_as_loaded(self) -> bool:
        return not self._is_per_shape

    def facts(self) -> dict[str, str]:
        facts = self.checkpoint.facts() | dict(self.export["facts"])
        if self.provider == _CUDA:
            facts |= nvidia.facts(self.job.device_index, cuda=self._cuda)
        return facts | {"version.onnxruntime": ort.__version__, "attention": "exported"}

    def _profile(self, feed: Mapping[str, Array]) -> str:
        """Where it lacks a kernel, it casts to float32 or moves to the CPU without a word."""
        self.session.run(None, feed)
        events = json.loads(Path(self.session.end_profiling()).read_text())
        kernels = (event["args"] for event in events if event.get("cat") == "Node")
        products = [k for k in kernels if re.search("MatMul|Gemm|Conv", k.get("op_name", ""))]
        if strays := {kernel["provider"] for kernel in products} - {self.provider}:
            raise Unsupported(
                f"ONNX Runtime would run matrix products of this model with {min(strays)}, "
                f"not on {self.job.device}"
            )
        dtypes = {next(iter(kernel["input_type_shape"][0])) for kernel in products}
        seen = sorted("float32" if dtype == "float" else dtype for dtype in dtypes)
        if self.job.dtype not in seen:
            raise Unsupported(
                f"ONNX Runtime has no {self.job.dtype} matrix product on this {self.job.device}, "
                f"and would compute in {', '.join(seen)}"
            )
        return "+".join(seen)

    def release(self) -> None:
        """Its arena gives memory back only at the end of a call that asks for it."""
        if self._first_row is None or self._is_per_shape:
            return
        options = ort.RunOptions()
        arena = f"gpu:{self.job.device_index}" if self.provider == _CUDA else "cpu:0"
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arena)
        self.session.run(None, self._first_row, options)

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
