"""A setup's colour: the same in every sweep, as far as that tells it from the other setups."""

import colorsys
import math
from collections.abc import Collection, Iterable, Sequence

#: Mostly Okabe and Ito's palette. All of them can be seen on white and on black.
BUILT_IN = {
    "torch-eager": "#1F7FC4",
    "tf-graph": "#D55E00",
    "torch-torchscript": "#56B4E9",
    "tf-xla": "#CC79A7",
    "torch-compile": "#E69F00",
    "ort-graph": "#009E73",
    "tf-eager": "#8A8A8A",
    "openvino-graph": "#7E57C2",
    "keras-graph": "#E0457B",
    "jax-jit": "#8CB020",
    "keras-xla": "#A9714B",
    "tf-xla_auto": "#17A9B8",
    "keras-xla_auto": "#6F7BF7",
    "keras-eager": "#5F8F9C",
    "jax-eager": "#2E9E3F",
}
#: For every setup that is not listed above.
_OTHERS = (
    "#9467BD", "#8CB020", "#E0457B", "#17A9B8", "#A9714B", "#6F7BF7", "#C9A800", "#2E9E3F",
    "#C850D0", "#F07F5E", "#5F8F9C",
)  # fmt: skip
#: From this ``distance`` on, two thin lines are easy to tell apart.
_DISTINCT = 0.18
#: How much lightness counts in a ``distance``, where the hue counts 1.
USUAL_LIGHTNESS_WEIGHT = 0.7


def colour_of(label: str) -> str:
    """Return the usual colour of the setup with this label.

    Variants of different built-in setups differ even if they end alike, as ``-cuda`` ones do.
    """
    if label in BUILT_IN:
        return BUILT_IN[label]
    for index, built_in in enumerate(BUILT_IN):
        if label.startswith(built_in):
            return _other_colour(label.removeprefix(built_in), offset=index)
    return _other_colour(label, offset=0)


def _other_colour(text: str, offset: int) -> str:
    """Pick a colour by a checksum of the text."""
    return _OTHERS[(offset + sum(text.encode())) % len(_OTHERS)]


def colours_of(labels: Iterable[str]) -> dict[str, str]:
    """Return a colour for each of the setups that are drawn together.

    Each keeps its usual colour, unless that looks like one that is taken. A built-in setup always
    keeps it.
    """
    labels = list(dict.fromkeys(labels))
    colours = {label: BUILT_IN[label] for label in labels if label in BUILT_IN}
    for label in labels:
        if label not in colours and _gap(colour_of(label), colours.values()) >= _DISTINCT:
            colours[label] = colour_of(label)
    for label in labels:
        if label not in colours:
            colours[label] = _spare_colour(colours.values())
    return colours


def _spare_colour(taken: Collection[str]) -> str:
    """Return a colour that is far from the taken ones; a built-in setup's only if need be."""
    farthest = max(_OTHERS, key=lambda colour: _gap(colour, taken))
    return first_distinct([farthest, *BUILT_IN.values()], taken)


def first_distinct(choices: Sequence[str], taken: Collection[str]) -> str:
    """Return the first choice that looks like no taken colour, or else the one that does least."""
    return max(choices, key=lambda choice: min(_gap(choice, taken), _DISTINCT))


def _gap(colour: str, taken: Collection[str]) -> float:
    """Return the distance to the nearest taken colour."""
    return min((distance(colour, other) for other in taken), default=math.inf)


def distance(first: str, second: str, lightness_weight: float = USUAL_LIGHTNESS_WEIGHT) -> float:
    """Return how different two colours look. With a weight of 0, only their hues count."""
    return math.dist(_point_of(first, lightness_weight), _point_of(second, lightness_weight))


def _point_of(colour: str, lightness_weight: float) -> list[float]:
    """Return the coordinates of ``#RRGGBB`` in the colour space YIQ."""
    red, green, blue = (part / 255 for part in bytes.fromhex(colour.removeprefix("#")))
    lightness, *hue = colorsys.rgb_to_yiq(red, green, blue)
    return [lightness_weight * lightness, *hue]
