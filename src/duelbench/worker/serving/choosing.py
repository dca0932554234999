"""Find the class of the backend that a job names."""

import importlib
import sys

from duelbench.core.abilities import backend_of, refusal_of, why_unsupported
from duelbench.protocol.job import Job
from duelbench.worker.backend import Backend, Unavailable, Unsupported


def backend_class_of(job: Job) -> type[Backend]:
    """Import the job's backend. What its declaration rules out is refused before any import."""
    reason = refusal_of(job) or why_unsupported(job, job)
    if reason:
        raise Unsupported(reason)
    if job.backend_path and job.backend_path not in sys.path:
        sys.path.append(job.backend_path)
    module_name, _, class_name = str(backend_of(job, job)).rpartition(".")
    backend_class = getattr(importlib.import_module(module_name), class_name, None)
    if not (isinstance(backend_class, type) and issubclass(backend_class, Backend)):
        raise Unavailable(f"{job.backend} is no Backend class; correct the framework's _target_")
    return backend_class
