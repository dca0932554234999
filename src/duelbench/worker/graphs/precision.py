"""The tags on what an engine multiplied in."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from duelbench.protocol.job import Job
from duelbench.worker.backend import Unsupported


class Product(NamedTuple):
    """A kernel that multiplies matrices, as the engine reports it."""

    kernel: str
    dtype: str
    #: The linear layers or convolutions that it stands for. 0 if it multiplies two activations.
    layers: int


def dtypes_of(products: Sequence[Product]) -> list[str]:
    return sorted({product.dtype for product in products})


def facts_of(products: Sequence[Product], job: Job) -> dict[str, str]:
    kernels = Counter((product.kernel, product.dtype) for product in products).most_common()
    facts = {
        "compute_dtype": "+".join(dtypes_of(products)),
        "engine_precision": ", ".join(f"{n} {name} in {dtype}" for (name, dtype), n in kernels),
    }
    if job.precision.is_lossy:
        in_int8 = [one.dtype == "int8" for one in products for _ in range(one.layers)]
        facts["int8_share"] = f"{sum(in_int8) / max(len(in_int8), 1):.3g}"
        facts["int8_products"] = f"{sum(in_int8)} of {len(in_int8)}"
    return facts


def lacks(products: Sequence[Product], job: Job) -> bool:
    """Whether none is in the job's dtype. Only a user's module in float32 may have none at all."""
    may_have_none = job.module and job.dtype == "float32"
    return job.dtype not in dtypes_of(products) and (bool(products) or not may_have_none)


def check_has_int8(facts: dict[str, str], job: Job) -> None:
    """For a user's module, which need have no layer that int8 applies to."""
    if job.precision.is_lossy and not float(facts["int8_share"]):
        cure = "; convolutions need dtype=int8_static" * (job.dtype == "int8")
        raise Unsupported(f"{job.framework} ran no layer of {job.module} in int8{cure}")


def notes_on(facts: dict[str, str], job: Job) -> list[str]:
    if not 0 < float(facts.get("int8_share", 1)) < 0.5:
        return []
    cure = "; convolutions need dtype=int8_static" * (job.dtype == "int8")
    share = f"{facts['int8_products']} products with weights"
    return [f"{job.framework or 'the engine'} ran only {share} in int8{cure}"]
