"""Records arranged as every report shows them: by model, shapes down and setups across."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from duelbench.cells import grouped
from duelbench.results import Record
from duelbench.stats.intervals import Estimate

#: What tells two sections of one model apart, and the value that need not be mentioned.
_QUALIFIERS = {"task": "forward", "new_tokens": "", "weights": None, "seed": None, "revision": ""}


class Shape(NamedTuple):
    batch: int
    seq_len: int

    def __str__(self) -> str:
        return f"{self.batch} x {self.seq_len}"


@dataclass(frozen=True)
class Section:
    title: str
    records: list[Record]
    labels: list[str]
    grid: dict[Shape, dict[str, Record]]

    def finished(self, label: str) -> dict[Shape, Record]:
        found = {shape: row.get(label) for shape, row in self.grid.items()}
        return {shape: r for shape, r in found.items() if r and r.status == "ok"}


def shape_of(record: Record) -> Shape:
    return Shape(int(record.params["batch"]), int(record.params["seq_len"]))


def speedup_of(record: Record) -> Estimate | None:
    metrics = record.metrics
    if "speedup" not in metrics:
        return None
    return Estimate(metrics["speedup"], metrics.get("speedup_low"), metrics.get("speedup_high"))


def in_order(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda r: (r.tags.get("sweep", ""), int(r.tags.get("position", 0))))


def labels_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(record.label for record in records))


def sections_of(records: Sequence[Record]) -> list[Section]:
    """Sweeps are never merged into one section: their timings were not taken side by side."""
    values = {key: {r.params.get(key, "") for r in records} for key in _QUALIFIERS}
    has_many_sweeps = len({record.tags.get("sweep") for record in records}) > 1

    def title_of(record: Record) -> str:
        details = [
            f"{key}={value}"
            for key, usual in _QUALIFIERS.items()
            if (value := record.params.get(key, ""))
            and (len(values[key]) > 1 if usual is None else value != usual)
        ]
        details += [f"sweep {record.tags.get('sweep')}"] if has_many_sweeps else []
        return record.params["model"] + (f" ({', '.join(details)})" if details else "")

    sections = []
    for title, members in grouped(in_order(records), title_of).items():
        rows = sorted(grouped(members, shape_of).items())
        grid = {shape: {record.label: record for record in row} for shape, row in rows}
        sections.append(Section(title, members, labels_of(members), grid))
    return sections


def memory_mb_of(record: Record) -> float | None:
    """The peak where the model lives: on the card for CUDA, else on the host."""
    is_cuda = record.params["device"] == "cuda"
    return record.metrics.get("peak_device_memory_mb" if is_cuda else "peak_memory_mb")
