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
_REPORT = re.compile(
    rb"model,task,batch,seq_len,setup,status,"
    rb'|\[\n \{\n  "model": .*\n  "task": .*\n  "batch": '
    rb"|\s*<!DOCTYPE html>\n(.*\n){4}<title>duelbench: "
    rb"|## .*\n\n.*\n\n\| batch x length \(ms"
    rb"|\n(.+\n){0,9}.*:\s+ms\s+per\s+call,\s+mean\s"
)
_CHART = re.compile(r"(speedup|\d+-.*-(latency|(latency|throughput|memory)-by-\w+))\.svg")


def refuse_foreign(paths: Iterable[Path], cure: str) -> None:
    named = (next(path.iterdir(), path) if path.is_dir() else path for path in paths)
    if listed := "".join(f"\n  {path}" for path in named):
        raise BadInput(f"duelbench did not write these, and will not replace them:{listed}\n{cure}")


def write_reports(folder: Path, texts: Mapping[str, str], outdated: Iterable[Path] = ()) -> None:
    """Write all ``texts`` by their names, or none. Delete those of ``outdated`` that are ours."""
    ledger = folder / LEDGER
    contents = {folder / name: text.encode(errors="replace") for name, text in texts.items()}
    try:
        known = set(ledger.read_text().split()) if ledger.exists() else None
        taken = (path for path in contents if os.path.lexists(path))
        refuse_foreign((p for p in taken if not _is_ours(p, known)), "Move or delete them first.")
        if known is not None:  # first, so that a crash leaves no report that looks foreign
            write_file(ledger, "\n".join(sorted(known | set(map(digest_of, contents.values())))))
        for path in outdated:
            if path not in contents and _is_ours(path, known):
                path.unlink()
        for name, text in texts.items():
            if "/" in name:
                (folder / name).parent.mkdir(exist_ok=True)
            write_file(folder / name, text)
    except OSError as error:
        raise StoreError.of("write", error.filename, error) from None


def is_written(folder: Path, name: str) -> bool:
    """Whether that file of a sweep is there, as duelbench wrote it."""
    try:
        return digest_of((folder / name).read_bytes()) in (folder / LEDGER).read_text().split()
    except OSError:
        return False


def _is_ours(path: Path, known: set[str] | None) -> bool:
    """An empty file counts, such as one from ``mktemp``: it holds nothing to lose."""
    if path.is_symlink() or not path.is_file():
        return False
    if not (data := path.read_bytes()):
        return path.suffix != ".svg"
    if known is not None:
        return digest_of(data) in known
    return bool(_REPORT.match(data) or (_CHART.fullmatch(path.name) and b"Matplotlib" in data))
