"""Write dataclasses as JSON, and read them again whatever fields they have gained since.

A field that a document lacks gets its default. An entry that the class lacks is kept, and is
written again. So a new field needs nothing but its declaration, with a type and a default.
"""

import enum
import types
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, Self, Union, get_args, get_origin, get_type_hints


@dataclass(frozen=True)
class JsonFields:
    """A dataclass that is stored as a JSON object, with one entry for each field.

    A field may hold a plain value, an enum, a named tuple or another such dataclass. It may also
    hold a list, a ``tuple[X, ...]`` or a mapping of those, and may be optional.
    """

    #: The object that it was read from. None if it was made in this process.
    as_stored: Mapping[str, Any] | None = field(
        default=None, compare=False, repr=False, kw_only=True
    )

    @classmethod
    def declared_fields(cls) -> dict[str, Field[Any]]:
        """Return the fields that are stored, by their names."""
        return {member.name: member for member in fields(cls) if member.name != "as_stored"}

    @classmethod
    def from_json(cls, entries: Mapping[str, Any]) -> Self:
        """Read a JSON object. Raise ``TypeError`` if it lacks a field that has no default."""
        hints, declared = get_type_hints(cls), cls.declared_fields()
        values = {
            name: _read(value, hints[name]) for name, value in entries.items() if name in declared
        }
        return cls(**values, as_stored=entries)

    def to_json(self) -> dict[str, Any]:
        """Return its JSON object, with the stored entries that this release does not know."""
        return {**(self.as_stored or {}), **self.declared_entries()}

    def declared_entries(self) -> dict[str, Any]:
        """Return the JSON of each field.

        A field that the stored object lacked stays out until it leaves its default, so that a file
        which is read and written again does not change.
        """
        entries = {}
        for name, member in self.declared_fields().items():
            value = getattr(self, name)
            was_absent = self.as_stored is not None and name not in self.as_stored
            if not (was_absent and value == _default_of(member)):
                entries[name] = _written(value)
        return entries


def _default_of(member: Field[Any]) -> Any:
    if member.default_factory is not MISSING:
        return member.default_factory()
    return member.default


def _written(value: Any) -> Any:
    """Return a field's value in JSON's own types."""
    if isinstance(value, JsonFields):
        return value.to_json()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return {name: _written(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [_written(item) for item in value]
    return value


def _read(value: Any, hint: Any) -> Any:
    """Return a value from JSON as the type that its field declares."""
    container, arguments = get_origin(hint), get_args(hint)
    if container in (types.UnionType, Union):
        choices = [choice for choice in arguments if choice is not types.NoneType]
        if value is None or len(choices) > 1:
            return value
        return _read(value, choices[0])
    if container in (tuple, list):
        return container(_read(item, arguments[0]) for item in value)
    if container in (dict, Mapping):
        return {name: _read(item, arguments[1]) for name, item in value.items()}
    if not isinstance(hint, type):
        return value
    if issubclass(hint, JsonFields):
        return hint.from_json(value)
    if issubclass(hint, enum.Enum):
        return hint(value)
    if issubclass(hint, tuple):  # a named tuple
        return hint(*value)
    return value
