"""What has been gathered about one cell while its workload is measured."""

from dataclasses import dataclass, field

from duelbench.cells import Cell
from duelbench.measure.process import Failure
from duelbench.results import Sample


@dataclass
class Entry:
    cell: Cell
    python: str = ""
    threads: int = 0
    failure: Failure | None = None
    samples: list[Sample] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    #: From the first process: later ones find the file and compile caches warm.
    firsts: dict[str, float] = field(default_factory=dict)
    #: The largest over all processes.
    peaks: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    log: str = ""
    is_steady: bool = True
    is_contended: bool = False

    def peak(self, name: str, value: float) -> None:
        self.peaks[name] = max(value, self.peaks.get(name, value))

    def has_run(self, process: int) -> bool:
        return bool(self.samples) and self.samples[-1].process == process
