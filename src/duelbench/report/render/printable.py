"""Text that is safe to print."""

import re

#: All control characters but the line break.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Blank out the control characters by which stored text could drive a terminal."""
    return _CONTROL_CHARACTER.sub(" ", text)
