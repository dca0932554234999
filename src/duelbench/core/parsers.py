"""Parsers of single values. Each returns the clean value, or raises what it expected."""

import codecs
import math
import re
from collections.abc import Callable
from typing import Any

from duelbench.catalog.precisions import PRECISIONS
from duelbench.catalog.tasks import TASKS
from duelbench.errors import nearest

Parser = Callable[[Any], Any]

ALIASES = {
    "pytorch": "torch", "pt": "torch", "tensorflow": "tf", "onnxruntime": "ort", "onnx": "ort",
    "ov": "openvino",
    "gpu": "cuda", "torch.compile": "compile",
    **{alias: one.name for one in PRECISIONS.values() for alias in one.aliases},
    **{alias: one.name for one in TASKS.values() for alias in one.aliases},
}  # fmt: skip
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)(b?)", re.IGNORECASE)
_SMALLEST_SIZE = 10**6


def whole(least: int, most: int = 2**63 - 1) -> Parser:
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


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return math.nan


def seconds(value: Any) -> float:
    if not 0 < (number := _number(value)) < math.inf:
        raise ValueError("Use a number of seconds above 0.")
    return number


def _ratio(value: Any) -> float:
    is_percent = isinstance(value, str) and value.strip().endswith("%")
    return _number(value.strip()[:-1]) / 100 if is_percent else _number(value)


def fraction(value: Any) -> float:
    if not 0 <= (number := _ratio(value)) < 1:
        raise ValueError("Use a fraction below 1, such as 0.03, or a percentage such as 3%.")
    return number


def growth(value: Any) -> float:
    """Unlike a fraction, it may be 100% or more."""
    if not 0 <= (number := _ratio(value)) < math.inf:
        raise ValueError("Use a percentage such as 10%.")
    return number


def share(value: Any) -> float:
    if str(value).strip() == "100%" or _number(value) == 1:
        return 1.0
    try:
        return fraction(value)
    except ValueError:
        raise ValueError("Use a share such as 0.98, or a percentage such as 98%.") from None


def positive(value: Any) -> float:
    if not 0 < (number := _number(value)) < math.inf:
        raise ValueError("Use a number above 0, without a unit.")
    return number


def milliseconds(text: str) -> float:
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*(ms|s|)\s*", text.lower())
    if not match or not 0 < float(match[1]) < math.inf:
        raise ValueError("Use a time such as 50ms or 1.5s.")
    return float(match[1]) * (1000 if match[2] == "s" else 1)


def size(value: Any) -> int:
    """Bytes. GB is 10^9; GiB and a bare g, as in Docker and Slurm, are 2^30."""
    match = _SIZE.fullmatch(str(value).strip())
    if match:
        number, prefix, binary, byte = match.groups()
        base = 1000 if byte and not binary else 1024
        count = round(float(number) * base ** " kmgt".index(prefix.lower() or " "))
        if count >= _SMALLEST_SIZE:
            return int(count)
    raise ValueError("Use a size of 1MB or more with its unit, such as 16GB, 16GiB or 16g.")


def flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("Use true or false.")
    return word in ("true", "yes", "on", "1")


def text(value: Any) -> str:
    if isinstance(value, bool | list | dict) or value is None or not str(value).strip():
        raise ValueError("Use one name or path.")
    return str(value)


def text_encoding(value: Any) -> str:
    """Python's own name for it, so that windows-1252 and cp1252 are one value."""
    try:
        "".encode(name := text(value).strip())  # which refuses codecs that give no text, as zip
    except (LookupError, ValueError):
        raise ValueError("Use an encoding such as cp1252, latin-1 or shift_jis.") from None
    return codecs.lookup(name).name


def one_or_two(value: Any) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else [] if value is None else [value]
    if len(names) > 2:
        raise ValueError("Use one column, or a pair such as [question,context].")
    return tuple(map(text, names))


def word(value: Any) -> str:
    """A name that goes into labels and folder names."""
    if not re.fullmatch(r"\w[\w.+-]*", name := text(value)):
        raise ValueError("Use letters, digits, dots, dashes and underscores.")
    return name


def function(value: Any) -> str:
    """As an entry point names one: ``package.module:function``."""
    module, _, name = (written := text(value).strip()).partition(":")
    if module.endswith(".py") or "/" in module:
        dotted = module.removesuffix(".py").strip("./").replace("/", ".")
        raise ValueError(f"Name the file as you would import it: {dotted}:{name or 'FUNCTION'}.")
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise ValueError("Use MODULE:FUNCTION, such as net:build for build() in net.py.")
    return written


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("Use a mapping of names to values.")
    return {str(key): item for key, item in value.items()}


def mapping_of(parser: Parser) -> Parser:
    return lambda value: {name: parser(item) for name, item in mapping(value).items()}


def entries(names: str, advice: str, parser: Parser) -> Parser:
    """A mapping whose names match a pattern. An entry that is null is left out."""

    def parse(value: Any) -> dict[str, Any]:
        found = mapping({} if value is None else value)
        if not all(re.fullmatch(names, name, re.ASCII) and len(name) <= 200 for name in found):
            raise ValueError(advice)
        return {name: parser(item) for name, item in found.items() if item is not None}

    return parse


def scalar(value: Any) -> str:
    """Any one value, as text that MLflow and a process's environment can hold."""
    if isinstance(value, list | dict):
        raise ValueError("Use one value, in quotes if it begins with a bracket.")
    found = str(value).lower() if isinstance(value, bool) else str(value)
    if len(found) > 5000 or not re.fullmatch(r"[^\0\ud800-\udfff]*", found):
        raise ValueError("Use valid text of at most 5,000 characters.")
    return found


def choice(value: Any) -> str:
    return scalar(value).strip().lower()


def choices(value: Any) -> list[str]:
    if not isinstance(value, list):
        raise ValueError("Use a list of the values that it takes, such as [1, 2].")
    return list(map(choice, value))


def anything(value: Any) -> Any:
    return value


def one_of(*names: str) -> Parser:
    def parse(value: Any) -> str:
        name = str(value).strip().lower()
        name = ALIASES.get(name, name)
        if name not in names:
            raise ValueError(nearest(name, names))
        return name

    return parse


def some_of(*names: str, **aliases: str) -> Parser:
    """From ``a``, ``a,b`` or a list; in the order of ``names``."""

    def parse(value: Any) -> tuple[str, ...]:
        parts = value if isinstance(value, list | tuple) else str(value).split(",")
        words = (str(part).strip().lower() for part in (() if value is None else parts))
        found = {one_of(*names)(aliases.get(word, word)) for word in words}
        return tuple(name for name in names if name in found)

    return parse


def optional(parser: Parser) -> Parser:
    return lambda value: None if value is None else parser(value)
