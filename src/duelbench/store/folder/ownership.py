"""Tell the files that duelbench wrote from the user's, which it never deletes or overwrites."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from duelbench.errors import BadInput, StoreError
from duelbench.store.folder.cellfiles import digest_of
from duelbench.store.folder.files import write_file

#: In a sweep's folder: the digest of every report that was written there.
LEDGER = ".written"
#: How each format of report begins, for folders without a ledger.
_REPORT_START = re.compile(
    rb"model,task,batch,seq_len,setup,status,"  # CSV
    rb'|\[\n \{\n  "model": .*\n  "task": .*\n  "batch": '  # JSON
    rb"|\s*<!DOCTYPE html>\n(.*\n){4}<title>duelbench: "  # HTML
    rb"|## .*\n\n.*\n\n\| batch x length \(ms"  # Markdown
    rb"|\n(.+\n){0,9}.*:\s+ms\s+per\s+call,\s+mean\s"  # the terminal's table
)
#: What the charts are called, also for folders without a ledger.
_CHART_NAME = re.compile(r"(speedup|\d+-.*-(latency|(latency|throughput|memory)-by-\w+))\.svg")


def refuse_foreign(paths: Iterable[Path], cure: str) -> None:
    """Raise ``BadInput`` that lists these paths of the user's, if there are any."""
    listing = "".join(f"\n  {_example_of(path)}" for path in paths)
    if listing:
        raise BadInput(
            f"duelbench did not write these, and will not replace them:{listing}\n{cure}"
        )


def _example_of(path: Path) -> Path:
    """Return a file inside the path if it is a folder that has one, and else the path."""
    return next(path.iterdir(), path) if path.is_dir() else path


def write_reports(folder: Path, texts: Mapping[str, str], outdated: Iterable[Path] = ()) -> None:
    """Write ``texts`` by their names, or none of them if a user's file is in the way.

    Also delete those of ``outdated`` that duelbench wrote.
    """
    paths = [folder / name for name in texts]
    try:
        digests = _ledger_of(folder)
        foreign = [path for path in paths if os.path.lexists(path) and not _is_ours(path, digests)]
        refuse_foreign(foreign, "Move or delete them first.")
        if digests is not None:
            # The ledger comes first, so that a crash leaves no report that looks foreign.
            new_digests = {digest_of(text.encode(errors="replace")) for text in texts.values()}
            write_file(folder / LEDGER, "\n".join(sorted(digests | new_digests)))
        for path in outdated:
            if path not in paths and _is_ours(path, digests):
                path.unlink()
        for name, text in texts.items():
            if "/" in name:
                (folder / name).parent.mkdir(exist_ok=True)
            write_file(folder / name, text)
    except OSError as error:
        raise StoreError.of("write", error.filename, error) from None


def is_written(folder: Path, name: str) -> bool:
    """Return whether that file of a sweep is there, as duelbench wrote it."""
    try:
        return digest_of((folder / name).read_bytes()) in (_ledger_of(folder) or ())
    except OSError:
        return False


def _ledger_of(folder: Path) -> set[str] | None:
    """Return the digests of the reports that were written there, or None if it has no ledger."""
    ledger = folder / LEDGER
    return set(ledger.read_text().split()) if ledger.exists() else None


def _is_ours(path: Path, digests: set[str] | None) -> bool:
    """Return whether a file may be replaced: by the ledger's digests, or else by its looks."""
    if path.is_symlink() or not path.is_file():
        return False
    data = path.read_bytes()
    if not data:
        # An empty file, such as one from mktemp, holds nothing to lose. No chart is ever empty.
        return path.suffix != ".svg"
    if digests is not None:
        return digest_of(data) in digests
    is_chart = _CHART_NAME.fullmatch(path.name) is not None and b"Matplotlib" in data
    return is_chart or _REPORT_START.match(data) is not None
