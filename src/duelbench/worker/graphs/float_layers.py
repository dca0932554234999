"""The tag that names the layers which ``options.recipe=mixed`` has kept in floats."""

from collections.abc import Iterable, Mapping

from duelbench.catalog.recipes import MIXED

_TAG = "float_layers"
_SEPARATOR = ", "
_NO_LAYERS = "none"


def tags_for(names: Iterable[str]) -> dict[str, str]:
    """Return the tags of a mixed graph in which the layers of these names are in floats."""
    return {"recipe": MIXED.name, _TAG: _SEPARATOR.join(names) or _NO_LAYERS}


def names_in(tags: Mapping[str, str]) -> list[str] | None:
    """Return the names that a graph's tags hold, or None if the graph is not a mixed one."""
    if _TAG not in tags:
        return None
    return [] if tags[_TAG] == _NO_LAYERS else tags[_TAG].split(_SEPARATOR)
