"""The file that ``report --output`` names: whether it may be written, and in which format."""

import os
from pathlib import Path

from duelbench.errors import BadInput

_FORMAT_BY_SUFFIX = {
    ".csv": "csv", ".json": "json", ".md": "markdown", ".markdown": "markdown", ".html": "html",
    ".htm": "html",
}  # fmt: skip
#: No program would open our text under one of these.
_BINARY_SUFFIXES = (
    ".xlsx", ".xls", ".xlsm", ".ods", ".numbers", ".pdf", ".doc", ".docx", ".pptx", ".png", ".jpg",
    ".jpeg", ".parquet", ".feather", ".pkl", ".db", ".sqlite", ".zip", ".gz",
)  # fmt: skip
#: A table is not what these promise, but a ``--format`` may be.
_OTHER_TEXT_SUFFIXES = (".svg", ".tsv", ".xml", ".tex", ".jsonl", ".ipynb", ".yaml", ".yml")


def checked_output(typed: str, *, has_format: bool) -> Path:
    """Return the path that the user typed, or refuse one that no report should be written to."""
    path = Path(os.path.expanduser(typed))
    if os.path.isdir(path) or typed.endswith("/"):
        raise BadInput(
            f"--output {typed} is a folder. Name a file, such as {path / 'report.html'}."
        )
    if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise BadInput(
            f"--output {typed} is a link, a pipe or a device, which would be replaced. "
            f"Name a plain file, or redirect: --format csv > {typed}"
        )
    suffix = path.suffix.lower()
    if suffix in _BINARY_SUFFIXES or (suffix in _OTHER_TEXT_SUFFIXES and not has_format):
        raise BadInput(
            f"--output {typed}: duelbench writes no {path.suffix} files. "
            "Use .csv, which spreadsheets open, or .json, .md, .html or .txt."
        )
    return path


def format_for(output: Path | None) -> str:
    """Return the format that a file's suffix asks for. The terminal's table is the default."""
    suffix = output.suffix.lower() if output else ""
    return _FORMAT_BY_SUFFIX.get(suffix, "table")
