"""Every precision, declared once. A precision is a value of the key ``dtype``.

It says whether it is meant to change answers, whether it needs rows to calibrate on, and what
proves that it ran. Code elsewhere asks a ``Precision`` for one of these properties. Only a backend
tells precisions apart by name, to call its library in the right way. To run a new precision, a
backend lists it in ``frameworks.py``.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Quantization:
    """How a precision keeps weights in integers, and the proof that it did."""

    #: The type of the weights in its matrix products, as the tag ``compute_dtype`` names it.
    integer_dtype: str
    #: The tag with the share of products that ran in that type. A cell fails unless it is above 0.
    share_tag: str
    #: The scales of activations are fixed in advance, on some of the user's rows.
    needs_calibration: bool = False
    #: What to tell a user if it reached few or none of the model's layers.
    cure_for_low_share: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Precision:
    name: str  # the value of the key ``dtype``
    label: str  # its part of a setup's label. Stored sweeps' folders are named by it.
    #: The float type that the model is built or exported in, and that other layers keep.
    float_dtype: str
    #: The room that one weight of a matrix product takes, without any scale.
    weight_bytes: float
    aliases: tuple[str, ...] = ()  # other names that a command may use
    quantization: Quantization | None = None
    #: The largest relative error of outputs against the float32 reference. A lossy one has none.
    tolerance: float | None = None
    #: The same for a loss and its gradients, which gather more rounding.
    training_tolerance: float | None = None
    #: Its range is so narrow that training has to scale the loss.
    needs_loss_scaling: bool = False
    #: Flags of a processor, of which it needs one to be fast. Empty if any processor will do.
    fast_with: tuple[str, ...] = ()
    #: For ``tune``: a guess at its speed-up over float32, which only orders the candidates.
    expected_speedup: float = 1
    #: The same for generation, where reading the weights takes most of the time.
    expected_writing_speedup: float = 1

    @property
    def is_lossy(self) -> bool:
        """Whether it is meant to change some answers, so that only agreement can judge it."""
        return self.quantization is not None

    @property
    def is_full(self) -> bool:
        """Whether it is float32, which the others are compared with."""
        return self is FLOAT32

    @property
    def needs_calibration(self) -> bool:
        return self.quantization is not None and self.quantization.needs_calibration


# Gradients differ by 2e-4 between frameworks for DistilGPT2, and by 0.23 in bfloat16 for BERT on
# eight tokens. A model with frozen layers is still beyond every training tolerance below.
FLOAT32 = Precision(
    name="float32",
    label="",
    float_dtype="float32",
    weight_bytes=4,
    aliases=("fp32",),
    tolerance=1e-4,
    training_tolerance=1e-3,
)
BFLOAT16 = Precision(
    name="bfloat16",
    label="bf16",
    float_dtype="bfloat16",
    weight_bytes=2,
    aliases=("bf16",),
    tolerance=1e-1,
    training_tolerance=4e-1,
    fast_with=("avx512_bf16", "amx_tile", "bf16"),
    expected_speedup=2.0,
    expected_writing_speedup=1.3,
)
FLOAT16 = Precision(
    name="float16",
    label="fp16",
    float_dtype="float16",
    weight_bytes=2,
    aliases=("fp16", "half"),
    tolerance=2e-2,
    training_tolerance=1e-1,
    needs_loss_scaling=True,
    fast_with=("avx512_fp16",),
    expected_speedup=1.9,
    expected_writing_speedup=1.3,
)
INT8 = Precision(
    name="int8",
    label="int8",
    float_dtype="float32",
    weight_bytes=1,
    quantization=Quantization(
        integer_dtype="int8",
        share_tag="int8_share",
        cure_for_low_share="convolutions need dtype=int8_static",
    ),
    expected_speedup=2.1,
)
INT8_STATIC = Precision(
    name="int8_static",
    label="int8_static",
    float_dtype="float32",
    weight_bytes=1,
    quantization=Quantization(integer_dtype="int8", share_tag="int8_share", needs_calibration=True),
    expected_speedup=2.2,
)
#: Weights in blocks, each with its own scale. It changes few answers. Only generation gains much.
INT8_BLOCKS = Precision(
    name="int8_blocks",
    label="int8_blocks",
    float_dtype="float32",
    weight_bytes=1,
    quantization=Quantization(
        integer_dtype="int8",
        share_tag="int8_share",
        cure_for_low_share="convolutions need dtype=int8_static",
    ),
    expected_speedup=1.05,
    expected_writing_speedup=1.9,
)
#: The same in half the bits. A small language model then writes another text.
INT4_BLOCKS = Precision(
    name="int4_blocks",
    label="int4_blocks",
    float_dtype="float32",
    weight_bytes=0.5,
    quantization=Quantization(integer_dtype="int4", share_tag="int4_share"),
    expected_writing_speedup=2.4,
)

#: By their names, in the order in which the help and the manual list them.
PRECISIONS = {
    one.name: one
    for one in (FLOAT32, BFLOAT16, FLOAT16, INT8, INT8_STATIC, INT8_BLOCKS, INT4_BLOCKS)
}
#: Those that round but do not quantise. A backend outside the package has them by default.
FLOATS = tuple(one for one in PRECISIONS.values() if not one.is_lossy)
