"""The number of the format in which sweeps, runs and decisions are stored."""

from typing import Any

from duelbench.errors import BadInput

#: Every file is written in this format, and all up to it are read. docs/results.md lists them.
FORMAT = 15


def check_format(document: Any) -> None:
    """Refuse a document that has no format's number, or one from a later release."""
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise ValueError("it has no format version")
    if document["format"] > FORMAT:
        raise BadInput(
            f"it has format {document['format']}, and this release reads up to {FORMAT}. "
            "Upgrade duelbench."
        )
