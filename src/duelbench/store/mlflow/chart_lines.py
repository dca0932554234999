"""Name the lines of MLflow's chart, so that each has a colour of its own on any server.

A line is a group of runs with the same tag. MLflow keeps no colour for a group: it picks one by a
checksum of the tag. So a line's name ends in as many spaces as lead to the colour that it should
have, and a browser shows none of them.
"""

from collections.abc import Mapping, Sequence

from duelbench.core.colours import USUAL_LIGHTNESS_WEIGHT, distance, first_distinct
from duelbench.core.names import hashed
from duelbench.core.results import Result

TAG = "chart_line"
_LONGEST_NAME = 200
#: The checksum repeats itself after so many spaces.
_MOST_SPACES = 255
#: The colours that the checksum chooses from, in MLflow's order.
_PALETTE = (
    "#a6630c", "#c83243", "#b45091", "#8a63bf", "#434a93", "#137dae", "#04867d", "#308613",
    "#facb66", "#1f272d", "#445461", "#5f7281", "#8396a5", "#93320b", "#be501e", "#de7921",
    "#f2be88", "#115026", "#277c43", "#3ba65e", "#8ddda8", "#9e102c", "#c82d4c", "#e65b77",
    "#f792a6", "#0e538b", "#2272b4", "#4299e0", "#8acaff",
)  # fmt: skip
_UNSEEN_IN_DARK_MODE = ("#1f272d", "#445461")
#: Where lightness hardly counts, the nearest colours are other shades of the same hue.
_LIGHTNESS_WEIGHT_OF_SHADES = 0.1

#: The results of one line.
Line = Sequence[Result]


def names_by_run(
    lines: Sequence[Line], params: Sequence[str], colours: Mapping[str, str]
) -> dict[str, str]:
    """Return each run's tag, which names its setup and these params.

    A setup's first line gets what is nearest to its colour in the report. Its other lines get
    other shades of that, as long as there are any that look different.
    """
    first_lines: dict[str, Line] = {}
    further_lines: list[Line] = []
    for line in lines:
        if line[0].series in first_lines:
            further_lines.append(line)
        else:
            first_lines[line[0].series] = line
    weighted_lines = [
        *((line, USUAL_LIGHTNESS_WEIGHT) for line in first_lines.values()),
        *((line, _LIGHTNESS_WEIGHT_OF_SHADES) for line in further_lines),
    ]
    names: dict[str, str] = {}
    taken: list[str] = []
    for line, lightness_weight in weighted_lines:
        spellings = _spellings(_name_of(line[0], params))
        wanted = colours[line[0].series]
        nearest_first = sorted(
            spellings, key=lambda other: distance(other, wanted, lightness_weight)
        )
        colour = first_distinct(nearest_first, taken)
        taken.append(colour)
        names |= {result.run_id: spellings[colour] for result in line}
    return names


def colour_in_mlflow(name: str) -> str:
    """Return the colour that MLflow gives the line with this tag."""
    return _colours_after_each_letter(name)[-1]


def _name_of(result: Result, params: Sequence[str]) -> str:
    """Return the name of the result's line, without the spaces."""
    details = (f"{name}={result.params[name]}" for name in params if name in result.params)
    name = ", ".join([result.setup, *details])
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]} {hashed(name)[:6]}"


def _spellings(name: str) -> dict[str, str]:
    """Return, for each colour, the name with the fewest spaces that give it."""
    colours = _colours_after_each_letter(name + " " * _MOST_SPACES)
    spellings: dict[str, str] = {}
    for spaces, colour in enumerate(colours[-1 - _MOST_SPACES :]):
        if colour not in spellings and colour not in _UNSEEN_IN_DARK_MODE:
            spellings[colour] = name + " " * spaces
    return spellings


def _colours_after_each_letter(name: str) -> list[str]:
    """Return the colour that each beginning of this line's group id would get.

    MLflow's checksum is Fletcher's, over the id in UTF-16.
    """
    group_id = f"tag.{TAG}.{name}"
    colours = []
    low = high = 0
    for unit in memoryview(group_id.encode("utf-16-le", "surrogatepass")).cast("H"):
        low = (low + unit) % 255
        high = (high + low) % 255
        colours.append(_PALETTE[(256 * high + low) % len(_PALETTE)])
    return colours
