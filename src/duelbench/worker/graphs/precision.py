"""The tags on what an engine multiplied in."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from duelbench.catalog.precisions import Quantization
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unsupported

#: A cell gets a note if less than this share of its products ran in integers.
_LOW_SHARE = 0.5


class Product(NamedTuple):
    """A kernel that multiplies matrices, as the engine reports it."""

    kernel: str
    dtype: str
    #: The linear layers or convolutions that it stands for. 0 if it multiplies two activations.
    layers: int


def dtypes_of(products: Sequence[Product]) -> list[str]:
    return sorted({product.dtype for product in products})


def facts_of(products: Sequence[Product], job: Job) -> dict[str, str]:
    """Return the tags that say which kernels multiplied, and how many layers were quantised."""
    kernels = Counter((product.kernel, product.dtype) for product in products)
    counted = [f"{count} {name} in {dtype}" for (name, dtype), count in kernels.most_common()]
    facts = {"compute_dtype": "+".join(dtypes_of(products)), "engine_precision": ", ".join(counted)}
    if quantization := job.precision.quantization:
        layers = sum(product.layers for product in products)
        quantized = sum(
            product.layers for product in products if product.dtype == quantization.integer_dtype
        )
        facts[quantization.share_tag] = f"{quantized / max(layers, 1):.3g}"
        facts[_products_tag(quantization)] = f"{quantized} of {layers}"
    return facts


def lacks(products: Sequence[Product], job: Job) -> bool:
    """Return whether no product is in the job's dtype, although one should be.

    Only a user's module in float32 may have no product at all.
    """
    if not products and job.module and job.precision.is_full:
        return False
    return job.dtype not in dtypes_of(products)


def check_has_int8(facts: dict[str, str], job: Job) -> None:
    """Refuse a user's module that has no layer to which the job's quantisation applies."""
    quantization = job.precision.quantization
    if quantization and float(facts[quantization.share_tag]) == 0:
        fault = f"{job.framework} ran no layer of {job.module} in {quantization.integer_dtype}"
        raise Unsupported(_with_cure(fault, quantization))


def notes_on(facts: dict[str, str], job: Job) -> list[str]:
    """Return a note if quantisation reached only a small share of the layers."""
    quantization = job.precision.quantization
    if not quantization or not 0 < float(facts.get(quantization.share_tag, 1)) < _LOW_SHARE:
        return []
    products = f"{facts[_products_tag(quantization)]} products with weights"
    note = f"{job.framework or 'the engine'} ran only {products} in {quantization.integer_dtype}"
    return [_with_cure(note, quantization)]


def _products_tag(quantization: Quantization) -> str:
    return f"{quantization.integer_dtype}_products"


def _with_cure(message: str, quantization: Quantization) -> str:
    if quantization.cure_for_low_share:
        return f"{message}; {quantization.cure_for_low_share}"
    return message
