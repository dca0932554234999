"""Results arranged as every report shows them: by model, shapes down and setups across."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from duelbench.core.cells import grouped
from duelbench.core.declare import params_under
from duelbench.core.keys import WORKLOAD_KEYS
from duelbench.core.results import Result

#: What tells two sections of one model apart: the rest of a workload.
_NAMED_ELSEWHERE = ("model", "checkpoint", "module", "module_dir", "batch", "seq_len")
_QUALIFIERS = tuple(key for key in WORKLOAD_KEYS if key.param not in _NAMED_ELSEWHERE)
_NAMED_IF_SEVERAL = (
    "weights", "seed", "data_digest", "columns", "labels", "header", "encoding", "inputs",
)  # fmt: skip


class Shape(NamedTuple):
    batch: int
    seq_len: int  # 0 where no length was set

    def __str__(self) -> str:
        return f"{self.batch} x {self.seq_len}" if self.seq_len else f"batch {self.batch}"


@dataclass(frozen=True)
class Section:
    title: str
    results: list[Result]
    labels: list[str]
    grid: dict[Shape, dict[str, Result]]

    @property
    def has_rivals(self) -> bool:
        return len({result.label for result in self.results}) > 1

    @property
    def throughput_unit(self) -> str:
        one = self.results[0]
        has_items = (
            one.task == "predict" or one.params.keys() & {"data", "module"} or not one.seq_len
        )
        return "items/s" if has_items else "median tokens/s"

    def finished(self, label: str) -> dict[Shape, Result]:
        found = {shape: row.get(label) for shape, row in self.grid.items()}
        return {shape: r for shape, r in found.items() if r and r.status == "ok"}


def shape_of(result: Result) -> Shape:
    return Shape(result.batch, result.seq_len)


def in_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda r: (r.sweep, r.position))


def labels_of(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(result.series for result in results))


def sections_of(results: Sequence[Result]) -> list[Section]:
    """Sweeps are never merged into one section: their timings were not taken side by side."""
    optional = _NAMED_IF_SEVERAL + ("padding",) * (
        not any(r.seq_len or r.timed_tokens for r in results)
    )
    same = [key for key in optional if len({r.params.get(key) for r in results}) < 2]
    has_many_sweeps = len({result.sweep for result in results}) > 1

    races = grouped(results := in_order(results), lambda result: result.race)
    models = {key: " vs ".join(dict.fromkeys(r.model for r in race)) for key, race in races.items()}

    def title_of(result: Result) -> str:
        details = [
            f"{key}={value}"
            for key, value in params_under(_QUALIFIERS, result.params).items()
            if key not in same
            and (key, value) != ("task", "forward")
            and key not in result.across.split(",")
        ]
        details += [f"sweep {result.sweep}"] if has_many_sweeps else []
        return models[result.race] + (f" ({', '.join(details)})" if details else "")

    sections = []
    for title, members in grouped(results, title_of).items():
        rows = sorted(grouped(members, shape_of).items())
        grid = {shape: {result.series: result for result in row} for shape, row in rows}
        sections.append(Section(title, members, labels_of(members), grid))
    return sections
