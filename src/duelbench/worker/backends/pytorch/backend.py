"""Threads, device and errors of a PyTorch worker."""

from pathlib import Path
from typing import Any

import torch

from duelbench.inputs import Inputs
from duelbench.worker import nvidia, precision
from duelbench.worker.backend import Architecture, Array, Backend, Program, Unavailable, Unsupported
from duelbench.worker.backends.pytorch import (
    compiling,
    generate,
    int8,
    model,
    predict,
    programs,
    quirks,
    saving,
    watching,
)
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.job import Job

_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "_ALLOC_FAILED", "std::bad_alloc")
_PROGRAMS: dict[str, type[programs.TorchProgram]] = {
    "forward": programs.Forward,
    "train": programs.Train,
    "generate": programs.Generate,
}


class TorchBackend(Backend):
    can_predict = can_fork = True
    model: Any
    _structure: list[object] | None = None
    _observed: dict[str, str] | None = None

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # OMP_NUM_THREADS has usually set the count. This call also stops MKL from giving small
        # products fewer threads, which made them a fifth slower than in a plain script.
        if torch.get_num_threads() != job.threads:
            torch.set_num_threads(job.threads)
        torch.set_grad_enabled(job.autograd or job.task == "train")
        torch.manual_seed(job.seed)
        self.on_cuda = job.device == "cuda"
        self.device = torch.device("cpu")
        if self.on_cuda:
            # The count comes from a library that also lists cards which CUDA cannot start.
            if old := nvidia.old_driver("PyTorch", torch.version.cuda):
                raise Unavailable(old)
            if job.device_index >= (found := torch.cuda.device_count()):
                raise Unavailable(nvidia.missing_card(job.device_index, found, "PyTorch"))
            self.device = torch.device("cuda", job.device_index)
            torch.cuda.set_device(self.device)
            allows_tf32 = job.options.get("tf32") == "true"
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows_tf32
        self.checkpoint = Checkpoint(job)
        self._int8_facts: dict[str, str] = {}
        self._spare_torchao(self.checkpoint)

    @classmethod
    def import_model(cls, job: Job) -> None:
        cls._spare_torchao(checkpoint := Checkpoint(job))
        if not checkpoint.quantization:
            checkpoint.model_class("", "PyTorch")

    @classmethod
    def _spare_torchao(cls, checkpoint: Checkpoint) -> None:
        """A subclass, or a quantised checkpoint, may load through it."""
        if cls is TorchBackend and not checkpoint.quantization:
            quirks.import_without_torchao()

    def architecture(self) -> Architecture:
        return self.checkpoint.architecture()

    def fetch(self) -> None:
        if self.job.mode == "torchscript" and self.job.task not in ("forward", "predict"):
            raise Unsupported(f"a TorchScript trace cannot hold task={self.job.task}")
        compiling.check_options(self.job)
        if self.job.dtype == "int8":
            int8.fetch(self.checkpoint)
        model.fetch(self.checkpoint)

    def load(self) -> None:
        built, notes = model.build(self.checkpoint, self.untimed)
        self.model, self.notes = built.to(self.device), [*self.checkpoint.notes, *notes]
        if self.job.dtype == "int8":
            self._int8_facts, advice = int8.quantize(self.model, self.checkpoint)
            self.notes += advice

    def observe(self, inputs: Inputs) -> dict[str, str]:
        if self._observed is None:
            self._structure = watching.structure_of(self.model)
            self._observed = self._try_on(self._trial(inputs))
            self.notes += precision.notes_on(self._observed, self.job)
        return self._observed

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return _PROGRAMS[self.job.task](self.model, self.checkpoint, ids, new_tokens)

    def prepare_inputs(self, inputs: Inputs) -> Program:
        if not self.checkpoint.needs_batches(inputs):
            return super().prepare_inputs(inputs)
        kind = generate.Generate if self.job.task == "generate" else predict.Predict
        return kind(self.model, self.checkpoint, inputs)

    def facts(self) -> dict[str, str]:
        onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
        facts = self.checkpoint.facts() | {
            "version.torch": str(torch.__version__),
            "parameters": str(sum(weight.numel() for weight in self.model.parameters())),
            "attention": str(self.model.config._attn_implementation),
            "onednn": "on" if onednn else "off",
            "model_class": type(self.model).__name__,
        }
        if self.on_cuda:
            name = torch.cuda.get_device_name(self.device)
            allows_tf32 = torch.backends.cuda.matmul.allow_tf32
            facts |= nvidia.facts(self.device.index, name, allows_tf32, torch.version.cuda)
        return facts | self._int8_facts

    def model_bytes(self) -> int:
        return model.bytes_of(self.model)

    def write_model(self, program: Any, folder: Path) -> tuple[dict[str, Any], list[str]]:
        """What its script has to know, and the packages that it needs."""
        packages = ["torch", *["torchao"] * (self.job.dtype == "int8")]
        return saving.write_model(program, self.checkpoint, folder), packages

    def _trial(self, inputs: Inputs) -> dict[str, torch.Tensor]:
        return predict.tensors_for(self.model, self.checkpoint.trial(inputs))

    def _try_on(self, row: dict[str, torch.Tensor]) -> dict[str, str]:
        """Refuse what it cannot do, and return tags on what it really multiplies in."""
        checkpoint, job = self.checkpoint, self.job
        try:
            with programs.autocast(job):
                products = watching.work_of(self.model, row).products
        except Exception as error:
            raise checkpoint.explain_first_call(error, self.model.forward)  # noqa: B904
        seen = precision.dtypes_of(products)
        if job.dtype not in seen and not (checkpoint.quantization or job.is_lossy):
            raise RuntimeError(f"dtype={job.dtype}, but the model multiplies in {'+'.join(seen)}")
        if job.task == "generate" and "input_ids" in row:
            self.model.generation_config = two_tokens = checkpoint.greedy(2)
            if not watching.uses_cache(self.model, row["input_ids"], two_tokens, [*row][-1]):
                raise Unsupported(f"{checkpoint.model_type} has no KV cache to generate with")
        return precision.facts_of(products, job)

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        if self.job.mode == "torchscript" and self._observed is not None:
            if timed.token_ids is None:  # its batches differ in more than their ids
                return False
            inputs = (self.checkpoint.inputs(self._tensor(i.token_ids)) for i in (timed, checked))
            if watching.depends_on_ids(self.model, *inputs):
                raise Unsupported(
                    f"TorchScript's trace of {self.checkpoint.model_type} holds for one input "
                    f"only: {watching.FIXED_ROUTING}; use accelerator=compile or none"
                )
        return False

    def is_as_loaded(self) -> bool:
        return self._structure in (None, watching.structure_of(self.model))

    def _tensor(self, ids: Array | None) -> torch.Tensor:
        return torch.from_numpy(ids).to(self.device)

    def synchronize(self) -> None:
        if self.on_cuda:
            torch.cuda.synchronize()

    def release(self) -> None:
        if self.job.mode == "compile":
            torch.compiler.reset()  # or the ninth shape would run eagerly
        if self.on_cuda:
            torch.cuda.empty_cache()

    def reset_device_peak(self) -> None:
        if self.on_cuda:
            torch.cuda.reset_peak_memory_stats()

    def device_peak_bytes(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self.on_cuda else None

    def explain(self, error: Exception) -> Exception:
        text = str(error)
        if isinstance(error, RuntimeError) and any(sign in text for sign in _OUT_OF_MEMORY):
            return MemoryError(text.strip().splitlines()[-1])
        if "attention" in self.job.options and "does not support an attention impl" in text:
            kind, attention = self.checkpoint.model_type, self.job.options["attention"]
            return Unsupported(f"transformers' {kind} has no options.attention={attention}")
        if "InvalidCxxCompiler" in text or "No working C++ compiler" in text:
            return Unavailable("torch.compile needs a C++ compiler; install g++, or set CXX")
        if "Failed to find C compiler" in text or type(error).__name__ == "TritonMissing":
            return Unavailable("torch.compile on CUDA needs triton and gcc; install both")
        return error
