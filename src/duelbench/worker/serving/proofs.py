"""Hold a backend's tags against its setup, so that no cell runs otherwise than its label says."""

import os
from collections.abc import Mapping

from duelbench.core.secrecy import HIDDEN
from duelbench.protocol.job import Job


def check_applied(job: Job, facts: Mapping[str, str]) -> None:
    """Raise unless the job's precision, options and variables have all taken effect."""
    _check_quantization(job, facts)
    _check_options(job, facts)
    _check_variables(job)


def _check_quantization(job: Job, facts: Mapping[str, str]) -> None:
    quantization = job.precision.quantization
    if quantization is None or float(facts.get(quantization.share_tag, 0)) > 0:
        return
    evidence = facts.get("engine_precision")
    if not evidence:
        evidence = f"the backend has no tag {quantization.share_tag} above 0"
    raise RuntimeError(
        f"dtype={job.dtype}, but no matrix product ran in {quantization.integer_dtype} ({evidence})"
    )


def _check_options(job: Job, facts: Mapping[str, str]) -> None:
    for name, value in job.options.items():
        tag = facts.get(name, "missing")
        if tag.lower() != value:
            raise RuntimeError(f"options.{name}={value}, but the backend's tag {name} is {tag}")


def _check_variables(job: Job) -> None:
    for name, value in job.env.items():
        if value not in (HIDDEN, os.environ.get(name)):
            raise RuntimeError(
                f"env.{name} was overwritten by the backend or a library; leave it out"
            )
