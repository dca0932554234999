"""Every recipe, declared once. A recipe is a value of ``options.recipe``.

It says how a model is brought into int8. Each recipe after the first changes fewer answers than the
one before it, takes longer to build, and may be slower. ``tune`` tries them in this order.
"""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False, kw_only=True)
class Recipe:
    name: str  # the value of ``options.recipe``
    #: What a user reads after the dtype, as in "ONNX Runtime, int8, smoothed".
    in_words: str
    #: Its settings are searched on some of the user's rows.
    needs_calibration: bool


PLAIN = Recipe(name="plain", in_words="", needs_calibration=False)
#: Outliers of each layer's inputs are moved into its weights, as far as suits that layer.
SMOOTH = Recipe(name="smooth", in_words="smoothed", needs_calibration=True)
#: As ``smooth``, and the layers that do most harm are kept more exact.
MIXED = Recipe(name="mixed", in_words="mixed with floats", needs_calibration=True)

#: By their names, from the quickest to the most exact.
RECIPES = {one.name: one for one in (PLAIN, SMOOTH, MIXED)}
