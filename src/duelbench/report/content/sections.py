"""Results arranged as every report shows them: by model, shapes down and setups across."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from duelbench.catalog.tasks import TASKS
from duelbench.core.cells import grouped
from duelbench.core.declare import params_under
from duelbench.core.keys import WORKLOAD_KEYS
from duelbench.core.results import Result

#: These params of a workload show as a section's model, or as a row's shape.
_SHOWN_ELSEWHERE = ("model", "checkpoint", "module", "module_dir", "batch", "seq_len")
#: The rest of a workload stands in the title, and tells two sections of one model apart.
_KEYS_IN_TITLES = tuple(key for key in WORKLOAD_KEYS if key.param not in _SHOWN_ELSEWHERE)
#: A title has these only if the report's cells differ in them.
_IN_TITLES_IF_SEVERAL = (
    "weights", "seed", "data_digest", "columns", "labels", "header", "encoding", "inputs",
)  # fmt: skip


class Shape(NamedTuple):
    batch: int
    seq_len: int  # 0 where no length was set

    def __str__(self) -> str:
        return f"{self.batch} x {self.seq_len}" if self.seq_len else f"batch {self.batch}"


@dataclass(frozen=True)
class Section:
    """The cells of one sweep whose workloads differ only in shape, or in what ``across`` names."""

    title: str
    results: list[Result]
    #: The series, which are a table's columns and a chart's lines.
    labels: list[str]
    #: The results by shape, in ascending order, and then by series.
    grid: dict[Shape, dict[str, Result]]

    @property
    def has_several_labels(self) -> bool:
        """Whether its races have cells to compare."""
        return len({result.label for result in self.results}) > 1

    @property
    def lacks_a_p95(self) -> bool:
        """Whether a cell finished with too few calls for a p95."""
        return any(result.timing and not result.timing.latency_p95_ms for result in self.results)

    @property
    def counts_items(self) -> bool:
        """Whether its throughput is in items, and not in tokens."""
        if any(result.timing and not result.timing.counts_items for result in self.results):
            return False
        first = self.results[0]
        return (
            TASKS[first.task].predicts
            or "data" in first.params
            or is_of_a_module(first)
            or not first.seq_len
        )

    @property
    def throughput_unit(self) -> str:
        if self.counts_items:
            return "items/s"
        return "tokens/s" if "data" in self.results[0].params else "median tokens/s"

    def cells_of(self, label: str, status: str = "ok") -> dict[Shape, Result]:
        """Return the cells of one series that have that status."""
        return {
            shape: row[label]
            for shape, row in self.grid.items()
            if label in row and row[label].status == status
        }


def shape_of(result: Result) -> Shape:
    return Shape(result.batch, result.seq_len)


def is_of_a_module(result: Result) -> bool:
    """Return whether the cell ran the user's own code."""
    return "module" in result.params


def in_order(results: Iterable[Result]) -> list[Result]:
    """Sort results by their sweep, and then as that sweep planned them."""
    return sorted(results, key=lambda result: (result.sweep, result.position))


def labels_of(results: Iterable[Result]) -> list[str]:
    """Return the series of these results, each once."""
    return list(dict.fromkeys(result.series for result in results))


def sections_of(results: Sequence[Result]) -> list[Section]:
    """Arrange results in sections.

    Sweeps are never merged into one section: their timings were not taken side by side.
    """
    results = in_order(results)
    unnamed = _params_that_need_no_naming(results)
    has_several_sweeps = len({result.sweep for result in results}) > 1
    models_by_race = {
        key: " vs ".join(dict.fromkeys(result.model for result in race))
        for key, race in grouped(results, lambda result: result.race).items()
    }

    def title_of(result: Result) -> str:
        details = _details_of(result, unnamed)
        if has_several_sweeps:
            details.append(f"sweep {result.sweep}")
        models = models_by_race[result.race]
        return f"{models} ({', '.join(details)})" if details else models

    return [_section_of(title, cells) for title, cells in grouped(results, title_of).items()]


def _params_that_need_no_naming(results: Sequence[Result]) -> list[str]:
    names = list(_IN_TITLES_IF_SEVERAL)
    has_texts = any(result.seq_len or result.timed_tokens for result in results)
    if not has_texts:
        names.append("padding")
    return [name for name in names if len({result.params.get(name) for result in results}) < 2]


def _details_of(result: Result, unnamed: Collection[str]) -> list[str]:
    """Return the overrides that a title adds to the model's name."""
    left_out = {*unnamed, *result.across.split(",")}
    if TASKS[result.task].is_default:
        left_out.add("task")
    params = params_under(_KEYS_IN_TITLES, result.params)
    return [f"{name}={value}" for name, value in params.items() if name not in left_out]


def _section_of(title: str, results: list[Result]) -> Section:
    rows = sorted(grouped(results, shape_of).items())
    grid = {shape: {result.series: result for result in row} for shape, row in rows}
    return Section(title, results, labels_of(results), grid)
