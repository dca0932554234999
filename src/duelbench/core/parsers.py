"""Parsers of single values.

Each returns the clean value, or raises a ``ValueError`` that says what to use instead.
"""

import codecs
import math
import re
from collections.abc import Callable
from typing import Any

from duelbench.catalog.precisions import PRECISIONS
from duelbench.catalog.tasks import TASKS
from duelbench.errors import nearest

Parser = Callable[[Any], Any]

#: Other names that a command may use for a value, and the value that each means.
ALIASES = {
    "pytorch": "torch",
    "pt": "torch",
    "tensorflow": "tf",
    "onnxruntime": "ort",
    "onnx": "ort",
    "ov": "openvino",
    "gpu": "cuda",
    "torch.compile": "compile",
    **{alias: precision.name for precision in PRECISIONS.values() for alias in precision.aliases},
    **{alias: task.name for task in TASKS.values() for alias in task.aliases},
}
_PRICE = re.compile(
    r"(?P<before>[A-Z]{3}|[$€£¥₹])? ?(?P<amount>[\d.]+(e-?\d+)?) ?(?P<after>[A-Z]{3}|[$€£¥₹])?",
    re.I,
)
_TIME = re.compile(r"\s*(?P<number>\d*\.?\d+)\s*(?P<unit>ms|s|)\s*")
_SIZE = re.compile(
    r"(?P<number>\d+(?:\.\d+)?)\s*(?P<prefix>[kmgt]?)(?P<binary>i?)(?P<byte>b?)", re.IGNORECASE
)
_POWERS_OF_PREFIXES = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
#: A smaller size is a number whose unit was forgotten.
_SMALLEST_SIZE_BYTES = 10**6
LOWEST_RATE_PER_S = 0.01
_HIGHEST_RATE_PER_S = 1_000_000
_TRUE_WORDS = ("true", "yes", "on", "1")
_FALSE_WORDS = ("false", "no", "off", "0")
#: The most characters in the name and in the value of an entry, such as a tag or a variable.
_LONGEST_NAME = 200
_LONGEST_VALUE = 5000
#: A null character, or half of a UTF-16 pair.
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")


def whole(least: int, most: int = 2**63 - 1) -> Parser:
    """Return a parser of whole numbers from ``least`` to ``most``."""

    def parse(value: Any) -> int:
        if isinstance(value, str) and re.fullmatch(r"\s*[0-9]+\s*", value):
            value = int(value)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, list):
            raise ValueError("Use one whole number; to sweep, write 1,2,4 without brackets.")
        if isinstance(value, bool) or not isinstance(value, int) or value < least:
            raise ValueError(f"Use a whole number of {least} or more.")
        if value > most:
            raise ValueError(f"Use at most {most}.")
        return value

    return parse


def _number_or_nan(value: Any) -> float:
    """Return the value as a number, or else NaN, which lies in no range."""
    if isinstance(value, bool):
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _ratio_or_nan(value: Any) -> float:
    """Return 0.05 for both ``0.05`` and ``5%``, and NaN for what is no number."""
    if isinstance(value, str) and value.strip().endswith("%"):
        return _number_or_nan(value.strip().removesuffix("%")) / 100
    return _number_or_nan(value)


def seconds(value: Any) -> float:
    """Parse a number of seconds above 0."""
    number = _number_or_nan(value)
    if not 0 < number < math.inf:
        raise ValueError("Use a number of seconds above 0.")
    return number


def fraction(value: Any) -> float:
    """Parse a ratio or a percentage from 0 to below 100%."""
    ratio = _ratio_or_nan(value)
    if not 0 <= ratio < 1:
        raise ValueError("Use a fraction below 1, such as 0.03, or a percentage such as 3%.")
    return ratio


def growth(value: Any) -> float:
    """Parse a ratio or a percentage that, unlike a fraction, may be 100% or more."""
    ratio = _ratio_or_nan(value)
    if not 0 <= ratio < math.inf:
        raise ValueError("Use a percentage such as 10%.")
    return ratio


def share(value: Any) -> float:
    """Parse a ratio or a percentage from 0 up to and including 100%."""
    if str(value).strip() == "100%" or _number_or_nan(value) == 1:
        return 1.0
    try:
        return fraction(value)
    except ValueError:
        raise ValueError("Use a share such as 0.98, or a percentage such as 98%.") from None


def positive(value: Any) -> float:
    """Parse a number above 0."""
    number = _number_or_nan(value)
    if not 0 < number < math.inf:
        raise ValueError("Use a number above 0, without a unit.")
    return number


def per_second(value: Any) -> float:
    """Parse a rate of requests. A whole number stays one, so that ``30`` and ``30.0`` are alike."""
    number = _number_or_nan(value)
    if not LOWEST_RATE_PER_S <= number <= _HIGHEST_RATE_PER_S:
        allowed = f"from {LOWEST_RATE_PER_S} to {_HIGHEST_RATE_PER_S}"
        raise ValueError(f"Use the requests in a second, {allowed}, without a unit.")
    return int(number) if number.is_integer() else number


def price(text: str) -> tuple[float, str | None]:
    """Parse a price such as ``0.4``, ``0.40USD`` or ``€0.40`` into its amount and its currency."""
    match = _PRICE.fullmatch(text.strip())
    amount = _number_or_nan(match["amount"]) if match else math.nan
    if not match or not 0 < amount < math.inf or (match["before"] and match["after"]):
        raise ValueError("Use a number above 0, with any currency beside it, such as 0.40USD.")
    return amount, match["before"] or match["after"] or None


def milliseconds(text: str) -> float:
    """Parse a time such as ``50ms`` or ``1.5s`` into milliseconds, which a bare number means."""
    match = _TIME.fullmatch(text.lower())
    if not match or not 0 < float(match["number"]) < math.inf:
        raise ValueError("Use a time such as 50ms or 1.5s.")
    number = float(match["number"])
    return number * 1000 if match["unit"] == "s" else number


def size(value: Any) -> int:
    """Parse a size into bytes. GB is 10^9; GiB and a bare g, as in Docker and Slurm, are 2^30."""
    match = _SIZE.fullmatch(str(value).strip())
    if match:
        base = 1000 if match["byte"] and not match["binary"] else 1024
        power = _POWERS_OF_PREFIXES[match["prefix"].lower()]
        size_bytes = round(float(match["number"]) * base**power)
        if size_bytes >= _SMALLEST_SIZE_BYTES:
            return int(size_bytes)
    raise ValueError("Use a size of 1MB or more with its unit, such as 16GB, 16GiB or 16g.")


def flag(value: Any) -> bool:
    """Parse true or false, or another common word for them."""
    written = str(value).strip().lower()
    if written not in (*_TRUE_WORDS, *_FALSE_WORDS):
        raise ValueError("Use true or false.")
    return written in _TRUE_WORDS


def flag_or(word: str) -> Parser:
    """Return a parser of true, false, or this one word."""
    return lambda value: word if str(value).strip().lower() == word else flag(value)


def text(value: Any) -> str:
    """Parse one name or path that is not blank."""
    if isinstance(value, bool | list | dict) or value is None or not str(value).strip():
        raise ValueError("Use one name or path.")
    return str(value)


def text_encoding(value: Any) -> str:
    """Parse an encoding into Python's own name for it, so that windows-1252 is cp1252."""
    try:
        name = text(value).strip()
        "".encode(name)  # Unlike codecs.lookup, this refuses codecs that give no text, such as zip.
    except (LookupError, ValueError):
        raise ValueError("Use an encoding such as cp1252, latin-1 or shift_jis.") from None
    return codecs.lookup(name).name


def one_or_two(value: Any) -> tuple[str, ...]:
    """Parse one column or a pair of them. Null gives none."""
    if value is None:
        return ()
    names = value if isinstance(value, list | tuple) else [value]
    if len(names) > 2:
        raise ValueError("Use one column, or a pair such as [question,context].")
    return tuple(map(text, names))


def word(value: Any) -> str:
    """Parse a name that goes into labels and folder names."""
    name = text(value)
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise ValueError("Use letters, digits, dots, dashes and underscores.")
    return name


def function(value: Any) -> str:
    """Parse a function as an entry point names one: ``package.module:function``."""
    written = text(value).strip()
    module, _, name = written.partition(":")
    if module.endswith(".py") or "/" in module:
        dotted = module.removesuffix(".py").strip("./").replace("/", ".")
        raise ValueError(f"Name the file as you would import it: {dotted}:{name or 'FUNCTION'}.")
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise ValueError("Use MODULE:FUNCTION, such as net:build for build() in net.py.")
    return written


def mapping(value: Any) -> dict[str, Any]:
    """Parse a mapping. Its names become text, and its values stay as they are."""
    if not isinstance(value, dict):
        raise ValueError("Use a mapping of names to values.")
    return {str(name): item for name, item in value.items()}


def mapping_of(parser: Parser) -> Parser:
    """Return a parser of mappings whose values ``parser`` parses."""
    return lambda value: {name: parser(item) for name, item in mapping(value).items()}


def entries(name_pattern: str, advice: str, parser: Parser) -> Parser:
    """Return a parser of mappings whose names match a pattern. A null entry is left out.

    ``advice`` is the message for a name that does not match.
    """

    def parse(value: Any) -> dict[str, Any]:
        items = {} if value is None else mapping(value)
        for name in items:
            if len(name) > _LONGEST_NAME or not re.fullmatch(name_pattern, name, re.ASCII):
                raise ValueError(advice)
        return {name: parser(item) for name, item in items.items() if item is not None}

    return parse


def scalar(value: Any) -> str:
    """Parse any one value into text that MLflow and a process's environment can hold."""
    if isinstance(value, list | dict):
        raise ValueError("Use one value, in quotes if it begins with a bracket.")
    written = str(value).lower() if isinstance(value, bool) else str(value)
    if len(written) > _LONGEST_VALUE or _NOT_TEXT.search(written):
        raise ValueError(f"Use valid text of at most {_LONGEST_VALUE:,} characters.")
    return written


def choice(value: Any) -> str:
    """Parse an option's value, in any letter case."""
    return scalar(value).strip().lower()


def choices(value: Any) -> list[str]:
    """Parse the list of values that an option takes."""
    if not isinstance(value, list):
        raise ValueError("Use a list of the values that it takes, such as [1, 2].")
    return list(map(choice, value))


def anything(value: Any) -> Any:
    """Take the value as it is, for a key that is checked where it is used."""
    return value


def one_of(*names: str) -> Parser:
    """Return a parser of one of these names, in any letter case or by one of the ``ALIASES``."""

    def parse(value: Any) -> str:
        name = str(value).strip().lower()
        name = ALIASES.get(name, name)
        if name not in names:
            raise ValueError(nearest(name, names))
        return name

    return parse


def some_of(*names: str, **aliases: str) -> Parser:
    """Return a parser of ``a``, ``a,b`` or a list, which gives them in the order of ``names``."""
    parse_name = one_of(*names)

    def parse(value: Any) -> tuple[str, ...]:
        if value is None:
            return ()
        parts = value if isinstance(value, list | tuple) else str(value).split(",")
        written = [str(part).strip().lower() for part in parts]
        chosen = {parse_name(aliases.get(name, name)) for name in written}
        return tuple(name for name in names if name in chosen)

    return parse


def optional(parser: Parser) -> Parser:
    """Return a parser that also takes null."""
    return lambda value: None if value is None else parser(value)
