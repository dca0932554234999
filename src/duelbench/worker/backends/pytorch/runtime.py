"""Threads, device, precision and errors of a PyTorch worker, whatever its model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from duelbench.catalog.precisions import INT8
from duelbench.core.inputs import Inputs
from duelbench.protocol import nvidia
from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Backend, Profiler, Unavailable
from duelbench.worker.backends.pytorch import compiling, int8
from duelbench.worker.backends.pytorch.profiler import TorchProfiler

_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "_ALLOC_FAILED", "std::bad_alloc")


class Quantizer(NamedTuple):
    #: Refuses what cannot run, and imports its library.
    fetch: Callable[[Job], None]
    #: Changes a loaded model in place, and returns tags and notes.
    quantize: Callable[[Any, Job], tuple[dict[str, str], list[str]]]


#: For each lossy precision that PyTorch has. Any other is only its ``float_dtype`` here.
_QUANTIZERS = {INT8: Quantizer(int8.fetch, int8.quantize)}


class TorchRuntime(Backend):
    model: Any

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.on_cuda = job.device == "cuda"
        self.device = _card(job.device_index) if self.on_cuda else torch.device("cpu")
        self.quantizer = _QUANTIZERS.get(job.precision)
        self._quantizer_facts: dict[str, str] = {}
        self.apply_keys()
        torch.manual_seed(job.seed)

    def apply_keys(self) -> None:
        """Apply those of the job's keys that are settings of the whole process."""
        job = self.job
        # OMP_NUM_THREADS has usually set the count. This call also stops MKL from giving small
        # products fewer threads, which made them a fifth slower than in a plain script.
        if torch.get_num_threads() != job.threads:
            torch.set_num_threads(job.threads)
        torch.set_grad_enabled(job.autograd or job.task_kind.trains)
        if self.on_cuda:
            torch.cuda.set_device(self.device)
            allows_tf32 = job.options.get("tf32") == "true"
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows_tf32

    def fetch(self) -> None:
        compiling.check_options(self.job)
        if self.quantizer:
            self.quantizer.fetch(self.job)

    def quantize(self) -> None:
        """Quantise the loaded model, if the job's precision asks for that."""
        if self.quantizer:
            self._quantizer_facts, notes = self.quantizer.quantize(self.model, self.job)
            self.notes += notes

    def facts(self) -> dict[str, str]:
        has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
        facts = {
            "version.torch": str(torch.__version__),
            "parameters": str(sum(weight.numel() for weight in self.model.parameters())),
            "onednn": "on" if has_onednn else "off",
            "model_class": type(self.model).__name__,
        }
        if self.on_cuda:
            name = torch.cuda.get_device_name(self.device)
            allows_tf32 = torch.backends.cuda.matmul.allow_tf32
            facts |= nvidia.facts(self.device.index, name, allows_tf32, torch.version.cuda)
        return facts | self._quantizer_facts

    def model_bytes(self) -> int:
        """Return the size of what ``state_dict`` would save, with tied weights counted once."""
        bytes_by_address = {}
        pending = tree_leaves(dict(self.model.state_dict()))
        while pending:
            value = pending.pop()
            if hasattr(value, "__tensor_flatten__"):  # made of others, such as int8 and its scales
                part_names, _ = value.__tensor_flatten__()
                pending += [getattr(value, name) for name in part_names]
            elif isinstance(value, torch.Tensor):
                bytes_by_address[value.data_ptr()] = value.numel() * value.element_size()
        return sum(bytes_by_address.values())

    def profiler(self, inputs: Inputs) -> Profiler:
        return TorchProfiler(self.job.scratch)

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
        if "InvalidCxxCompiler" in text or "No working C++ compiler" in text:
            return Unavailable("torch.compile needs a C++ compiler; install g++, or set CXX")
        if "Failed to find C compiler" in text or type(error).__name__ == "TritonMissing":
            return Unavailable("torch.compile on CUDA needs triton and gcc; install both")
        return error


def _card(index: int) -> torch.device:
    # The driver comes first, since the count also lists cards that CUDA cannot start.
    old_driver = nvidia.old_driver("PyTorch", torch.version.cuda)
    if old_driver:
        raise Unavailable(old_driver)
    count = torch.cuda.device_count()
    if index >= count:
        raise Unavailable(nvidia.missing_card(index, count, "PyTorch"))
    return torch.device("cuda", index)


def array_of(tensor: torch.Tensor) -> Array:
    """Return the tensor's values on the host, as float32."""
    array: Array = tensor.detach().float().cpu().numpy()
    return array
