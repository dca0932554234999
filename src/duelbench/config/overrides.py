"""Overrides in Hydra's grammar, as axes of a grid."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from duelbench.config import schema
from duelbench.config.built_in import leaves_of
from duelbench.config.preset_files import GLOBAL_GROUPS
from duelbench.config.presets import Presets, first_line
from duelbench.config.variables import unsweepable_secret
from duelbench.core.secrecy import HIDDEN, shown
from duelbench.errors import BadInput

MOST_CELLS = 100_000

#: Their values are taken as typed, as are those of the keys that are declared as text.
_OTHER_TEXT_KEYS = ("model", "hydra.sweep.dir", "hydra.run.dir")
#: A comma in their value lists its parts, and sweeps nothing.
_KEYS_WITH_COMMAS = ("baseline", "across")
#: How a value begins that is plainly meant as Hydra's grammar: a list, a mapping, a function, or
#: items in quotes.
_GRAMMAR = re.compile(r"""[\[{]|(choice|range|glob|sort|shuffle|tag|str)\(|(.*,\s*)?['"]""")
_SWEEPER_PARAMS = re.compile(
    r"\+*hydra\.sweeper\.params(?:\.(?P<key>[^=]+))?=(?P<value>.*)", re.DOTALL
)
#: This is past what a float holds. Far past it, Python refuses to read the digits at all.
_HUGE_NUMBER = re.compile(r"\d{300}")
#: The values below these are never read as numbers.
_NEVER_NUMBERS = ("env.", "mlflow.")
#: Hydra's own name for ``env.``.
_ENV_SET = "hydra.job.env_set."


@dataclass(frozen=True)
class Axis:
    """One key, and the values that a sweep gives it."""

    key: str
    values: tuple[Any, ...]
    #: The key is one of Hydra's groups, and its values are the names of presets.
    is_group: bool = False
    #: It was written with a plus.
    adds: bool = False


@dataclass(frozen=True)
class Overrides:
    """A command's overrides, with Hydra's own settings apart from the rest."""

    axes: tuple[Axis, ...]
    #: Hydra's own settings, as Hydra takes them.
    hydra: tuple[str, ...]
    #: The axes as they were typed, with their secrets hidden.
    words: tuple[str, ...]


@dataclass(frozen=True)
class _Argument:
    """One override, taken apart."""

    #: What stands before the key: a plus or two, a tilde, or nothing.
    prefix: str
    #: The key, spelled as it is declared.
    key: str
    #: None for ``~key``, which has no equals sign.
    value: str | None
    #: The whole of it as it was typed, with its secrets hidden.
    shown: str

    @property
    def is_hydras(self) -> bool:
        return self.key.startswith(("hydra.", "hydra/"))

    @property
    def has_hidden_value(self) -> bool:
        return self.shown.endswith(f"={HIDDEN}")


def key_in(override: str) -> str:
    """Return the key of ``key=value``, without a plus or a tilde before it."""
    return override.lstrip("+~").partition("=")[0]


def is_interpolated(value: Any) -> bool:
    """Return whether the value holds a ``${...}``, at any depth."""
    return "${" in repr(value)


def quoted(text: str) -> str:
    """Return the text in quotes, as Hydra's grammar reads it back."""
    return QuotedString(text, Quote.single).with_quotes()


def too_many(count: int, what: str) -> BadInput:
    """Return the refusal of a grid or a range that makes more than ``MOST_CELLS``."""
    return BadInput(
        f"{what} makes {count:,} cells, and a sweep holds at most {MOST_CELLS:,}. "
        "Use fewer values, or several sweeps."
    )


def read_overrides(arguments: Iterable[str], presets: Presets) -> Overrides:
    """Parse and check a command's overrides, or those of a preset's grid."""
    axes: dict[str, Axis] = {}
    for_hydra = []
    words = []
    for written in _with_params_spelled_out(list(arguments)):
        argument = _taken_apart(written, presets)
        key = argument.key
        if argument.is_hydras:
            for_hydra.append(_as_hydra_takes_it(argument))
            continue
        if key in axes:
            raise BadInput(f"{argument.shown}: {key} is given twice. To sweep it, write {key}=a,b.")
        axes[key] = _axis_of(argument, presets)
        words.append(argument.shown)
    return Overrides(tuple(axes.values()), tuple(for_hydra), tuple(words))


def _with_params_spelled_out(arguments: list[str]) -> Iterator[str]:
    """Yield the arguments, with plain overrides in place of a typed ``hydra.sweeper.params``.

    A key that is also typed as a plain override keeps that value.
    """
    plainly_typed = {key_in(argument) for argument in arguments}
    for argument in arguments:
        _refuse_huge_number(argument)
        match = _SWEEPER_PARAMS.fullmatch(argument)
        if not match or match["value"] == "null":
            yield argument
            continue
        for key, value in _grid_in(argument, match["key"], match["value"]).items():
            if key not in plainly_typed:
                yield schema.as_override(key, value)


def _refuse_huge_number(argument: str) -> None:
    if _HUGE_NUMBER.search(argument) and not argument.lstrip("+").startswith(_NEVER_NUMBERS):
        raise BadInput(f"{shown(argument)[:60]}... holds a number that is too large. Check it.")


def _grid_in(argument: str, key: str | None, value: str) -> dict[str, Any]:
    """Return the grid of ``hydra.sweeper.params={...}``, or of ``hydra.sweeper.params.KEY=...``."""
    if key and not value.startswith(("'", '"')):
        return {key: value}
    try:
        override = _parsed(value)
        parsed = override.value()
    except HydraException:
        raise BadInput(
            f"{shown(argument)} cannot be read. Write the keys themselves: batch=1,2."
        ) from None
    if key:
        # In '1,2' the quotes only hold the sweep together. In 'a','b' they belong to its values.
        return {key: value if override.is_sweep_override() else parsed}
    if not isinstance(parsed, dict):
        raise BadInput(f"{shown(argument)} is no grid. Write the keys themselves: batch=1,2.")
    return leaves_of(parsed)


def _parsed(value: str) -> Override:
    """Parse a value in Hydra's grammar, whose parser takes only whole overrides."""
    return OverridesParser.create().parse_override(f"key={value}")


def _taken_apart(argument: str, presets: Presets) -> _Argument:
    before, equals, value = argument.partition("=")
    key = key_in(argument)
    prefix = before.removesuffix(key)
    if not key or not (equals or prefix == "~"):
        raise BadInput(
            f"{shown(argument)} is no override. "
            "Write key=value, and lists without spaces: batch=1,2,4."
        )
    return _Argument(prefix, _as_declared(key, presets), value if equals else None, shown(argument))


def _as_declared(key: str, presets: Presets) -> str:
    """Return a key, which may be typed in any letter case, as it is declared.

    Letter case is kept in Hydra's settings, in the user's own groups, and in the entries of every
    mapping but ``options``.
    """
    if key.startswith(_ENV_SET):
        key = "env." + key.removeprefix(_ENV_SET)
    declared = schema.key_of(key.lower())
    if declared is None:
        keeps_its_case = key.startswith("hydra") or presets.names_in(key)
        return key if keeps_its_case else key.lower()
    if declared.name == "options":
        return key.lower()
    entry = key[len(declared.name) :]
    return declared.name + entry


def _as_hydra_takes_it(argument: _Argument) -> str:
    """Return one of Hydra's own settings in its grammar, or refuse one that is swept."""
    if argument.value is None:
        return argument.prefix + argument.key
    value = _in_grammar(argument.key, argument.value)
    if _is_sweep(value):  # Hydra's own refusal advises --multirun, which would not help.
        raise BadInput(
            f"{argument.shown}: Hydra's own settings hold for a whole sweep and cannot be swept. "
            "Give one value, in quotes if it contains a comma."
        )
    return f"{argument.prefix}{argument.key}={value}"


def _is_sweep(value: str) -> bool:
    try:
        return _parsed(value).is_sweep_override()
    except HydraException:
        return False  # Composing will say what is wrong with it.


def _in_grammar(key: str, value: str) -> str:
    """Return the value for Hydra's parser: a text in quotes, unless it is plainly its grammar."""
    is_text = key in _OTHER_TEXT_KEYS or schema.is_text(key)
    if not is_text or _GRAMMAR.match(value):
        return value
    is_one_value = key in _KEYS_WITH_COMMAS or key.startswith("hydra") or is_interpolated(value)
    parts = [value] if is_one_value else [part.strip() for part in value.split(",")]
    return ",".join(part if part == "null" else quoted(part) for part in parts)


def _axis_of(argument: _Argument, presets: Presets) -> Axis:
    key = argument.key
    preset_names = presets.names_in(key)
    is_group = bool(preset_names)
    if not is_group and schema.key_of(key) is None:
        raise schema.no_such_key(key, argument.shown, (*schema.GROUPS, *GLOBAL_GROUPS))

    written = _written_values(argument, preset_names)
    if not written:
        raise BadInput(f"{argument.shown} has no values, which leaves nothing to measure.")
    if len(written) > 1:
        _check_can_be_swept(argument)
    if is_group:
        values = [presets.name_meant_by(key, item) for item in written]
    else:
        # An interpolation is parsed once it has been resolved.
        values = [item if is_interpolated(item) else schema.parse(key, item) for item in written]
    return Axis(key, tuple(values), is_group, adds=argument.prefix.startswith("+"))


def _check_can_be_swept(argument: _Argument) -> None:
    if argument.has_hidden_value:
        raise unsweepable_secret(argument.key)
    if schema.is_sweep_wide(argument.key):
        raise BadInput(
            f"{argument.shown}: {argument.key} holds for a whole sweep and cannot be swept. "
            "Give one value; put quotes around one that contains a comma."
        )


def _written_values(argument: _Argument, preset_names: list[str]) -> list[Any]:
    """Return the values that the argument lists, as Hydra's grammar reads them."""
    key = argument.key
    value = "null" if argument.prefix == "~" else argument.value
    try:
        return _expanded(_parsed(_in_grammar(key, value or "")), argument.shown, preset_names)
    except HydraException as error:
        raise BadInput(
            f"{argument.shown} cannot be read: {first_line(error)}. "
            f"Write {key}=a or {key}=a,b, and put odd characters in quotes."
        ) from None


def _expanded(override: Override, written: str, preset_names: list[str]) -> list[Any]:
    """Return each value of a list, a range or a glob, or else the single value."""
    value = override.value()
    if isinstance(value, Glob):
        if not preset_names:
            raise BadInput(f"{written}: glob() picks from a group, such as model. List the values.")
        return value.filter(preset_names)
    if isinstance(value, RangeSweep):
        _check_range(value, written)
    if override.is_interval_sweep():
        raise BadInput(f"{written}: a grid needs separate values. Use range() or a list.")
    if not override.is_sweep_override():
        return [value]
    # Hydra takes the quotes off a single value, at any depth, but not off a sweep's items.
    return [replace(override, _value=item).value() for item in override.sweep_iterator()]


def _check_range(sweep: RangeSweep, written: str) -> None:
    """Refuse a range that is endless or too long, before its values are made."""
    assert sweep.start is not None and sweep.stop is not None
    steps = (sweep.stop - sweep.start) / sweep.step if sweep.step else math.inf
    if not math.isfinite(steps):
        raise BadInput(f"{written} never ends. Give it an end, and a step other than 0.")
    if steps > MOST_CELLS:
        raise too_many(math.ceil(steps), written)
