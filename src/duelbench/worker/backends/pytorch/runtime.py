"""Threads, device and errors of a PyTorch worker, whatever its model."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from duelbench.protocol import nvidia
from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Backend, Unavailable
from duelbench.worker.backends.pytorch import compiling, int8

_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "_ALLOC_FAILED", "std::bad_alloc")


class TorchRuntime(Backend):
    model: Any

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.on_cuda = job.device == "cuda"
        self.device = torch.device("cpu")
        if self.on_cuda:
            # The count comes from a library that also lists cards which CUDA cannot start.
            if old := nvidia.old_driver("PyTorch", torch.version.cuda):
                raise Unavailable(old)
            if job.device_index >= (found := torch.cuda.device_count()):
                raise Unavailable(nvidia.missing_card(job.device_index, found, "PyTorch"))
            self.device = torch.device("cuda", job.device_index)
        self.apply_keys()
        torch.manual_seed(job.seed)

    def apply_keys(self) -> None:
        """Those that are settings of the whole process."""
        job = self.job
        # OMP_NUM_THREADS has usually set the count. This call also stops MKL from giving small
        # products fewer threads, which made them a fifth slower than in a plain script.
        if torch.get_num_threads() != job.threads:
            torch.set_num_threads(job.threads)
        torch.set_grad_enabled(job.autograd or job.task == "train")
        if self.on_cuda:
            torch.cuda.set_device(self.device)
            allows_tf32 = job.options.get("tf32") == "true"
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows_tf32

    def fetch(self) -> None:
        compiling.check_options(self.job)
        if self.job.dtype == "int8":
            int8.fetch(self.job)

    def facts(self) -> dict[str, str]:
        onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
        facts = {
            "version.torch": str(torch.__version__),
            "parameters": str(sum(weight.numel() for weight in self.model.parameters())),
            "onednn": "on" if onednn else "off",
            "model_class": type(self.model).__name__,
        }
        if self.on_cuda:
            name = torch.cuda.get_device_name(self.device)
            allows_tf32 = torch.backends.cuda.matmul.allow_tf32
            facts |= nvidia.facts(self.device.index, name, allows_tf32, torch.version.cuda)
        return facts

    def model_bytes(self) -> int:
        return bytes_of(self.model)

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


def bytes_of(model: Any) -> int:
    """Of what ``state_dict`` would save, with tied weights counted once."""
    sizes, tensors = {}, tree_leaves(dict(model.state_dict()))
    while tensors:
        if hasattr(one := tensors.pop(), "__tensor_flatten__"):  # such as int8 with its scales
            tensors += (getattr(one, name) for name in one.__tensor_flatten__()[0])
        elif isinstance(one, torch.Tensor):
            sizes[one.data_ptr()] = one.numel() * one.element_size()
    return sum(sizes.values())


def array_of(tensor: torch.Tensor) -> Array:
    array: Array = tensor.detach().float().cpu().numpy()
    return array
