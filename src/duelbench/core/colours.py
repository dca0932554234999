"""A setup's colour: the same in every sweep, as far as that tells it from its rivals."""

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
_OTHERS = (
    "#9467BD", "#8CB020", "#E0457B", "#17A9B8", "#A9714B", "#6F7BF7", "#C9A800", "#2E9E3F",
    "#C850D0", "#F07F5E", "#5F8F9C",
)  # fmt: skip
#: From this ``distance`` on, two thin lines are easy to tell apart.
_DISTINCT = 0.18


def colour_of(label: str) -> str:
    """Return its usual colour. Variants that end alike, as ``-cuda`` ones do, differ."""
    if label in BUILT_IN:
        return BUILT_IN[label]
    for place, plain in enumerate(BUILT_IN):
        if label.startswith(plain):
            return _OTHERS[(place + sum(label.removeprefix(plain).encode())) % len(_OTHERS)]
    return _OTHERS[sum(label.encode()) % len(_OTHERS)]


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
            spare = max(_OTHERS, key=lambda colour: _gap(colour, colours.values()))
            colours[label] = first_distinct([spare, *BUILT_IN.values()], colours.values())
    return colours


def first_distinct(choices: Sequence[str], taken: Collection[str]) -> str:
    """Return the first choice that looks like no taken colour, or else the one that does least."""
    return max(choices, key=lambda choice: min(_gap(choice, taken), _DISTINCT))


def _gap(colour: str, taken: Collection[str]) -> float:
    return min((distance(colour, other) for other in taken), default=math.inf)


def distance(one: str, other: str, lightness_weight: float = 0.7) -> float:
    """Return how different two colours look. With a weight of 0, only their hues count."""

    def point(colour: str) -> tuple[float, float, float]:
        lightness, *hue = colorsys.rgb_to_yiq(*(part / 255 for part in bytes.fromhex(colour[1:])))
        return lightness_weight * lightness, hue[0], hue[1]

    return math.dist(point(one), point(other))
