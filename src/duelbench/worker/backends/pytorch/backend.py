"""Threads, device and errors of a PyTorch worker."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from duelbench.worker import nvidia
from duelbench.worker.backend import Architecture, Array, Backend, Program, Unavailable, Unsupported
from duelbench.worker.backends.pytorch import model, programs
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.job import Job

_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "_ALLOC_FAILED", "std::bad_alloc")
_PROGRAMS: dict[str, type[programs.TorchProgram]] = {
    "forward": programs.Forward,
    "train": programs.Train,
    "generate": programs.Generate,
}


class TorchBackend(Backend):
    model: Any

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
            if job.device_index >= (found := torch.cuda.device_count()):
                raise Unavailable(nvidia.missing_card(job.device_index, found, "PyTorch"))
            self.device = torch.device("cuda", job.device_index)
            torch.cuda.set_device(self.device)
            allows_tf32 = job.options.get("tf32") == "true"
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows_tf32
        self.checkpoint = Checkpoint(job)

    def architecture(self) -> Architecture:
        return self.checkpoint.architecture()

    def fetch(self) -> None:
        if self.job.mode == "torchscript" and self.job.task != "forward":
            raise Unsupported(f"a TorchScript trace cannot hold task={self.job.task}")
        model.fetch(self.checkpoint)

    def load(self) -> None:
        built, self.notes = model.build(self.checkpoint)
        self.model = built.to(self.device)

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return _PROGRAMS[self.job.task](self.model, self.checkpoint, ids, new_tokens)

    def facts(self) -> dict[str, str]:
        onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
        facts = self.checkpoint.facts() | {
            "version.torch": str(torch.__version__),
            "parameters": str(sum(weight.numel() for weight in self.model.parameters())),
            "attention": str(self.model.config._attn_implementation),
            "onednn": "on" if onednn else "off",
            "compute_dtype": self._compute_dtype(),
        }
        if self.on_cuda:
            name = torch.cuda.get_device_name(self.device)
            facts |= nvidia.facts(self.device.index, name, torch.backends.cuda.matmul.allow_tf32)
            facts["version.cuda"] = str(torch.version.cuda)
        return facts

    def _compute_dtype(self) -> str:
        """Watch a short call, since weights of one dtype do not prove arithmetic in it."""
        ids = torch.full((1, 8), 5, device=self.device)[:, : self.architecture().longest]
        with torch.no_grad(), programs.autocast(self.job), _MatrixProducts() as products:
            self.model(**self.checkpoint.inputs(ids))
        seen = "+".join(sorted(products.dtypes))
        if self.job.dtype not in products.dtypes:
            raise RuntimeError(f"dtype={self.job.dtype}, but the model multiplies in {seen}")
        return seen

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


class _MatrixProducts(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.dtypes: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in ("mm", "addmm", "bmm", "baddbmm"):
            self.dtypes.add(str(result.dtype).removeprefix("torch."))
        return result
