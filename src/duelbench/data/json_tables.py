"""JSON Lines and JSON arrays. They are not read by pandas, which makes floats of whole numbers."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from duelbench.data.lines import TextFile
from duelbench.data.records import Record, Table, Unusable, text_of
from duelbench.errors import BadInput

#: An array is read whole, so it may have no more characters than this.
LONGEST_ARRAY = 50 * 10**6
_AS_LINES = 'one object a line: {"text": "..."}'


class _Object(NamedTuple):
    """One line of JSON Lines, or one item of an array."""

    position: int  # from 1
    #: None for an empty line or a null item.
    values: dict[str, Any] | None


def table_of(file: TextFile) -> Table:
    """Return the file as a table, whose columns are its first object's keys.

    Its content tells an array from lines, since programs give either kind of file either name.
    """
    is_array = file.beginning().startswith("[")
    unit = "item" if is_array else "line"
    objects = _objects_in_array(file) if is_array else _objects_in_lines(file)
    first = next((row for row in objects if row.values is not None), None)
    if first is None:
        raise BadInput("it has no rows.")
    names = list(first.values or {})
    empty_before = (_Object(position, None) for position in range(1, first.position))
    every_object = itertools.chain(empty_before, [first], objects)
    return Table(names, _records(every_object, names, unit), unit)


def _objects_in_lines(file: TextFile) -> Iterator[_Object]:
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            yield _Object(number, None)
            continue
        try:
            parsed = json.loads(line)
        except (ValueError, RecursionError):
            parsed = None
        if not isinstance(parsed, dict):
            raise BadInput(f"line {number} is no JSON object. Write an array, or {_AS_LINES}")
        yield _Object(number, parsed)


def _objects_in_array(file: TextFile) -> Iterator[_Object]:
    try:
        items = json.loads(file.whole(LONGEST_ARRAY))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is no JSON array ({error}). Mend it, or write {_AS_LINES}") from None
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict | str | None):
            raise BadInput(f"item {number} is neither an object nor a text. Write {_AS_LINES}")
        yield _Object(number, {"text": item} if isinstance(item, str) else item)


def _records(objects: Iterable[_Object], names: list[str], unit: str) -> Iterator[Record]:
    """Yield a record with these columns for each object.

    A key that an object lacks is an empty cell, since some programs leave out a null. But if the
    object has a new key too, then the missing one was renamed, and its cell is unusable.
    """
    columns = set(names)
    known_keys = set(names)
    for position, values in objects:
        if values is None:
            yield Record(position, [])
            continue
        if columns.isdisjoint(values):
            raise BadInput(
                f"{unit} {position} has none of the first one's keys. Give all the same."
            )
        if values.keys() >= columns:
            known_keys.update(values)
        elif new_keys := values.keys() - known_keys:
            values = {name: _renamed(name, min(new_keys)) for name in names} | values
        cells = (values.get(name) for name in names)
        # A text stays as it is, since text_of would make a plain one of an Unusable.
        yield Record(position, [cell if isinstance(cell, str) else text_of(cell) for cell in cells])


def _renamed(name: str, new_name: str) -> Unusable:
    return Unusable(
        f"lacks the key {name!r}, and has {new_name[:40]!r}. Give all rows the same keys."
    )
