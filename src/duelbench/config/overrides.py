"""Overrides in Hydra's grammar, as axes of a grid."""

import contextlib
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
from duelbench.config.presets import Presets
from duelbench.config.variables import unsweepable_secret
from duelbench.core.secrecy import HIDDEN, shown
from duelbench.errors import BadInput

MOST_CELLS = 100_000

_FOLDERS = ("hydra.sweep.dir", "hydra.run.dir")
_GRAMMAR = re.compile(r"""[\[{]|(choice|range|glob|sort|shuffle|tag|str)\(|(.*,\s*)?['"]""")
_PARAMS = re.compile(r"\+*hydra\.sweeper\.params(?:\.([^=]+))?=(.*)", re.DOTALL)
#: Past what a float holds. Far past it, Python refuses to read the digits at all.
_HUGE = re.compile(r"\d{300}")
_ENV_SET = "hydra.job.env_set."


@dataclass(frozen=True)
class Axis:
    key: str
    values: tuple[Any, ...]
    is_group: bool = False
    adds: bool = False  # written with a plus


@dataclass(frozen=True)
class Overrides:
    axes: tuple[Axis, ...]
    hydra: tuple[str, ...]  # Hydra's own settings, as Hydra takes them
    words: tuple[str, ...]  # the others as they were typed, less their secrets


def is_interpolated(value: Any) -> bool:
    return "${" in repr(value)


def too_many(count: int, what: str) -> BadInput:
    return BadInput(
        f"{what} makes {count:,} cells, and a sweep holds at most {MOST_CELLS:,}. "
        "Use fewer values, or several sweeps."
    )


def read_overrides(arguments: Iterable[str], presets: Presets) -> Overrides:
    axes: dict[str, Axis] = {}
    hydra, words = [], []
    for argument in _with_params_spelled_out(list(arguments)):
        prefix, key, value = _split(argument, presets)
        argument = shown(argument)
        if key.startswith(("hydra.", "hydra/")):
            _refuse_sweep(argument, key, value or "")
            hydra.append(prefix + key + ("" if value is None else f"={_in_grammar(key, value)}"))
        elif key in axes:
            raise BadInput(f"{argument}: {key} is given twice. To sweep it, write {key}=a,b.")
        else:
            value = "null" if prefix == "~" else value
            axes[key] = _axis(argument, key, value or "", prefix.startswith("+"), presets)
            words.append(argument)
    return Overrides(tuple(axes.values()), tuple(hydra), tuple(words))


def _with_params_spelled_out(arguments: list[str]) -> Iterator[str]:
    """A typed ``hydra.sweeper.params`` as plain overrides, over which those typed as such win."""
    plain = {argument.lstrip("+~").partition("=")[0] for argument in arguments}
    for argument in arguments:
        if _HUGE.search(argument) and not argument.lstrip("+").startswith(("env.", "mlflow.")):
            raise BadInput(f"{shown(argument)[:60]}... holds a number that is too large. Check it.")
        found = _PARAMS.fullmatch(argument)
        if not found or found[2] == "null":
            yield argument
            continue
        key, text = found.groups()
        params = {key: text} if key and text[:1] not in "'\"" else _parsed(argument, text)
        params = {key: params} if key and not isinstance(params, dict) else params
        if not isinstance(params, dict):
            raise BadInput(f"{shown(argument)} is no grid. Write the keys themselves: batch=1,2.")
        for name, value in leaves_of(params).items():
            yield from () if name in plain else [f"{name}={'null' if value is None else value}"]


def _override_of(value: str) -> Override:
    return OverridesParser.create().parse_override(f"key={value}")


def _parsed(argument: str, text: str) -> Any:
    try:
        return _override_of(text).value()
    except HydraException:
        raise BadInput(
            f"{shown(argument)} cannot be read. Write the keys themselves: batch=1,2."
        ) from None


def _split(argument: str, presets: Presets) -> tuple[str, str, str | None]:
    name, equals, value = argument.partition("=")
    key = name.lstrip("+~")
    prefix = name[: len(name) - len(key)]
    if not key or not (equals or prefix == "~"):
        advice = "Write key=value, and lists without spaces: batch=1,2,4."
        raise BadInput(f"{shown(argument)} is no override. {advice}")
    key = key.replace(_ENV_SET, "env.", 1) if key.startswith(_ENV_SET) else key
    if declared := schema.declared(key.lower()):  # a mapping's entries keep their letter case
        key = (
            key.lower() if declared.name == "options" else declared.name + key[len(declared.name) :]
        )
    elif not key.startswith("hydra") and not presets.options(key):
        key = key.lower()
    return prefix, key, value if equals else None


def _refuse_sweep(argument: str, key: str, value: str) -> None:
    """Hydra's own refusal advises --multirun, which would not help."""
    with contextlib.suppress(HydraException):  # composing will tell
        if _override_of(_in_grammar(key, value)).is_sweep_override():
            raise BadInput(
                f"{argument}: Hydra's own settings hold for a whole sweep and cannot be swept. "
                "Give one value, in quotes if it contains a comma."
            )


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _in_grammar(key: str, value: str) -> str:
    """Text that is not plainly meant as Hydra's grammar, in quotes."""
    declared = schema.declared(key)
    is_text = key in ("model", *_FOLDERS) or (declared and declared.is_text)
    if not is_text or _GRAMMAR.match(value):
        return value
    is_single = key in ("baseline", "across") or key.startswith("hydra") or is_interpolated(value)
    parts = [value] if is_single else [part.strip() for part in value.split(",")]
    return ",".join(p if p == "null" else quoted(p) for p in parts)


def _axis(argument: str, key: str, value: str, adds: bool, presets: Presets) -> Axis:
    is_group = bool(presets.options(key))
    if not is_group:
        schema.check_key(key, argument, (*schema.GROUPS, *GLOBAL_GROUPS))
    try:
        override = _override_of(_in_grammar(key, value))
        written = _values(override, argument, presets.options(key))
    except HydraException as error:
        raise BadInput(
            f"{argument} cannot be read: {str(error).splitlines()[0]}. "
            f"Write {key}=a or {key}=a,b, and put odd characters in quotes."
        ) from None
    if not written:
        raise BadInput(f"{argument} has no values, which leaves nothing to measure.")
    if len(written) > 1 and argument.endswith(f"={HIDDEN}"):
        raise unsweepable_secret(key)
    if len(written) > 1 and schema.is_sweep_wide(key):
        raise BadInput(
            f"{argument}: {key} holds for a whole sweep and cannot be swept. "
            "Give one value; put quotes around one that contains a comma."
        )
    if is_group:
        return Axis(key, tuple(presets.option(key, item) for item in written), True, adds)
    parsed = (item if is_interpolated(item) else schema.parse(key, item) for item in written)
    return Axis(key, tuple(parsed), False, adds)


def _values(override: Override, argument: str, options: list[str]) -> list[Any]:
    value = override.value()
    if isinstance(value, Glob):
        if not options:
            raise BadInput(
                f"{argument}: glob() picks from a group, such as model. List the values."
            )
        return value.filter(options)
    if isinstance(value, RangeSweep):
        assert value.start is not None and value.stop is not None
        steps = (value.stop - value.start) / value.step if value.step else math.inf
        if not math.isfinite(steps):
            raise BadInput(f"{argument} never ends. Give it an end, and a step other than 0.")
        if steps > MOST_CELLS:
            raise too_many(math.ceil(steps), argument)
    if override.is_interval_sweep():
        raise BadInput(f"{argument}: a grid needs separate values. Use range() or a list.")
    if not override.is_sweep_override():
        return [value]
    # Hydra takes the quotes off a single value, at any depth, but not off a sweep's items.
    return [replace(override, _value=item).value() for item in override.sweep_iterator()]
