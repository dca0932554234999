"""Threads, device and errors of a JAX worker."""

import os
from pathlib import Path

import jax

from duelbench.core.inputs import Inputs
from duelbench.protocol import nvidia
from duelbench.protocol.job import Job
from duelbench.worker.backend import Backend, Profiler, Unavailable, Unsupported
from duelbench.worker.backends.jax_profiler import JaxProfiler

_THREADS_FOLDER = Path("/proc/self/task")
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
#: One entry for each program that XLA has compiled. Even an eager op is one.
compiled_programs: list[float] = []


def _note_compilation(event: str, duration_s: float, **_: object) -> None:
    if event == _COMPILE_EVENT:
        compiled_programs.append(duration_s)


jax.monitoring.register_event_duration_secs_listener(_note_compilation)


class JaxRuntime(Backend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # JAX ignores OMP_NUM_THREADS, and the flags that XLA once had for this.
        os.environ["PJRT_NPROC"] = str(job.threads)
        os.environ.update(nvidia.variables_for_jax(os.environ))
        self.on_cuda = job.device == "cuda"
        jax.config.update("jax_platforms", "cuda,cpu" if self.on_cuda else "cpu")
        self.device = self._card() if self.on_cuda else jax.devices("cpu")[0]
        jax.config.update("jax_default_device", self.device)
        if self.on_cuda:  # where its default is TF32
            precision = "tensorfloat32" if job.options.get("tf32") == "true" else "float32"
            jax.config.update("jax_default_matmul_precision", precision)

    def _card(self) -> jax.Device:
        try:
            cards = jax.devices("cuda")
        except (RuntimeError, AssertionError):
            cards = []
        index = self.job.device_index
        if index >= len(cards):
            raise Unavailable(nvidia.missing_card(index, len(cards), "JAX"))
        return cards[index]

    def facts(self) -> dict[str, str]:
        facts = {"version.jax": jax.__version__}
        if self.on_cuda:
            allows_tf32 = jax.config.jax_default_matmul_precision != "float32"
            return facts | nvidia.facts(self.job.device_index, self.device.device_kind, allows_tf32)
        self._check_threads()
        return facts

    def _check_threads(self) -> None:
        """Count JAX's threads on Linux, since the variable that sets them is not documented."""
        if not _THREADS_FOLDER.is_dir():
            return
        count = sum(_name_of(thread).endswith("XLAEigen") for thread in _THREADS_FOLDER.iterdir())
        if count != self.job.threads:
            raise RuntimeError(f"threads={self.job.threads}, but JAX computes with {count}")

    def profiler(self, inputs: Inputs) -> Profiler:
        return JaxProfiler(self.job.scratch)

    def explain(self, error: Exception) -> Exception:
        text = str(error)
        if "RESOURCE_EXHAUSTED" in text or "Out of memory" in text or "std::bad_alloc" in text:
            return MemoryError(text.strip().partition("\n")[0])
        if "not supported by dot_general" in text:
            return Unsupported(
                f"no {self.job.dtype}: JAX's attention lacks it on {self.job.device}; use bfloat16"
            )
        return error


def _name_of(thread: Path) -> str:
    try:
        return (thread / "comm").read_text().strip()
    except OSError:  # it has just ended
        return ""
