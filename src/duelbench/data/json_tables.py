"""JSON Lines and JSON arrays. Not through pandas, which turns whole numbers into floats."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from duelbench.data.lines import TextFile
from duelbench.data.records import Record, Table, Unusable, text_of
from duelbench.errors import BadInput

LONGEST_ARRAY = 50 * 10**6  # characters
_AS_LINES = 'one object a line: {"text": "..."}'

#: A place in the file, with its object, or None for an empty line.
Found = tuple[int, dict[str, Any] | None]


def table_of(file: TextFile) -> Table:
    """The first object's keys are the columns. Programs give either kind of file either name."""
    is_array = file.beginning().startswith("[")
    unit, objects = ("item", _items(file)) if is_array else ("line", _objects(file))
    for place, first in objects:
        if first is not None:
            empty = ((before, None) for before in range(1, place))
            every = itertools.chain(empty, [(place, first)], objects)
            return Table(list(first), _records(every, list(first), unit), unit)
    raise BadInput("it has no rows.")


def _objects(file: TextFile) -> Iterator[Found]:
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            yield number, None
            continue
        try:
            found = json.loads(line)
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            raise BadInput(f"line {number} is no JSON object. Write an array, or {_AS_LINES}")
        yield number, found


def _items(file: TextFile) -> Iterator[Found]:
    try:
        items = json.loads(file.whole(LONGEST_ARRAY))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is no JSON array ({error}). Mend it, or write {_AS_LINES}") from None
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict | str | None):
            raise BadInput(f"item {number} is neither an object nor a text. Write {_AS_LINES}")
        yield number, {"text": item} if isinstance(item, str) else item


def _records(objects: Iterable[Found], names: list[str], unit: str) -> Iterator[Record]:
    """Some programs leave out a key whose value is null. With a new key beside, it is renamed."""
    wanted, known = set(names), set(names)
    for place, found in objects:
        if found is None:
            yield Record(place, [])
            continue
        if wanted.isdisjoint(found):
            raise BadInput(f"{unit} {place} has none of the first one's keys. Give all the same.")
        if found.keys() >= wanted:
            known.update(found)
        elif new := found.keys() - known:
            found = {name: _renamed(name, min(new)) for name in names} | found
        cells = (found.get(name) for name in names)
        yield Record(place, [one if isinstance(one, str) else text_of(one) for one in cells])


def _renamed(name: str, new: str) -> Unusable:
    return Unusable(f"lacks the key {name!r}, and has {new[:40]!r}. Give all rows the same keys.")
