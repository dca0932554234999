"""What one tune keeps in ``cache_dir`` for the next tune of the same job."""

import base64
import contextlib
import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from cryptography.fernet import Fernet, InvalidToken

from duelbench.core.cells import Cell
from duelbench.protocol.cache import Cache
from duelbench.protocol.failures import Unavailable
from duelbench.tuning.findings import Finding, Findings
from duelbench.tuning.job import Job

_ANSWERS = "answers"
_FINDING = "finding"
_FILE = "content"
#: A cell that has failed with one of these would do so again.
_LASTING_FAILURES = ("unsupported", "mismatch", "too_long")


class Memory:
    """Forgetting is harmless: what the cache lacks, or cannot take, is worked out again."""

    def __init__(self, job: Job, cache: Cache | None) -> None:
        self._job = job
        # A checkpoint's own code may come from elsewhere, and change while no hash does.
        self._cache = None if job.plain.workload.trust_remote_code else cache

    def answers(self, name: str, rows: Sequence[bytes]) -> list[Any] | None:
        """Return the answers that were kept under this name, for rows with this content."""
        sealed = self._read(_ANSWERS, name)
        try:
            return list(json.loads(_lock_of(rows).decrypt(sealed))) if sealed else None
        except InvalidToken:
            return None

    def keep_answers(self, name: str, rows: Sequence[bytes], answers: Sequence[Any]) -> None:
        """Keep answers, encrypted, so that only somebody who has the rows can read them.

        An embedding or a transcript would otherwise give its text away.
        """
        self._write(_ANSWERS, name, _lock_of(rows).encrypt(json.dumps(answers).encode()))

    def findings(self) -> Findings:
        """Return the rough timings and the lasting failures that today's tunes have kept."""
        findings = Findings()
        for cell in self._job.every_cell:
            if content := self._read(_FINDING, self._name_for_today(cell)):
                with contextlib.suppress(ValueError, TypeError, AttributeError):
                    findings.cells[cell.id] = Finding.from_json(json.loads(content))
        return findings

    def keep_findings(self, findings: Findings) -> None:
        """Keep what holds for any goal and limits, without the runs, which are this tune's own."""
        for cell in self._job.every_cell:
            found = findings[cell]
            if found.status in _LASTING_FAILURES:
                kept = Finding(failure=found.failure)
            elif found.timing and not found.timing.was_disturbed and not found.failure:
                timing = replace(found.timing, is_remembered=True)
                kept = Finding(build_s=found.build_s, timing=timing)
            else:
                continue
            self._write(_FINDING, self._name_for_today(cell), json.dumps(kept.to_json()).encode())

    def _name_for_today(self, cell: Cell) -> str:
        return f"{cell.id} {date.today()}"

    def _read(self, kind: str, name: str) -> bytes | None:
        key = {**self._job.identity, "name": name}
        if not self._cache or not self._cache.has(kind, key):
            return None
        try:
            entry = self._cache.entry(kind, key, lambda folder: None)
            try:
                return (entry.folder / _FILE).read_bytes()
            finally:
                entry.release()
        except (Unavailable, OSError):
            return None

    def _write(self, kind: str, name: str, content: bytes) -> None:
        def write_into(folder: Path) -> None:
            (folder / _FILE).write_bytes(content)

        key = {**self._job.identity, "name": name}
        if self._cache and not self._cache.has(kind, key):
            with contextlib.suppress(Unavailable):
                self._cache.entry(kind, key, write_into).release()


def _lock_of(rows: Sequence[bytes]) -> Fernet:
    """Return a cipher whose key is a hash of the rows, which is stored nowhere."""
    digest = hashlib.sha256(b"the key of duelbench's cached answers")
    for row in rows:
        digest.update(hashlib.sha256(row).digest())
    return Fernet(base64.urlsafe_b64encode(digest.digest()))
