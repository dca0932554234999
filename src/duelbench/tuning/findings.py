"""What a tune has found out so far. It is stored after every step, so that none is repeated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from duelbench.core.capacity import Capacity
from duelbench.core.cells import Cell
from duelbench.core.decision import Candidate
from duelbench.core.json_fields import JsonFields
from duelbench.tuning.proof import Verdict

#: Why a lossy cell is refused whose files are not those that its trial was of.
OTHER_FILES = "its graph had to be built again, and came out otherwise than the one that was tried"


@dataclass(frozen=True, kw_only=True)
class RoughTiming(JsonFields):
    """What a short race has shown of a cell."""

    #: Its speed for one item, over that of plain PyTorch at the first shape.
    score: float
    #: What one of its instances takes for an item.
    item_s: float
    #: The usual time of each call of a pass, with preprocessing.
    requests_ms: tuple[float, ...] = ()
    #: What it takes to load and prepare a worker.
    ready_s: float
    #: Of its few calls, which is no figure to report.
    p95_ms: float
    #: The hash of the files that it runs. Empty if it runs none of its own.
    graph_digest: str = ""
    #: The exporter that wrote them, which is not the usual one if that one's graph was wrong.
    onnx_exporter: str | None = None
    #: Other programs used the processor meanwhile.
    was_disturbed: bool = False
    #: It is from an earlier tune of the same job.
    is_remembered: bool = False
    #: Its latency, memory and size. They name no run, and no cost.
    figures: Candidate


@dataclass(frozen=True, kw_only=True)
class Finding(JsonFields):
    """What is known of one cell."""

    #: What its build took. None until it is built.
    build_s: float | None = None
    timing: RoughTiming | None = None
    #: The status and the reason with which it failed, if it did.
    failure: str = ""
    #: Its run in the latest race that it was in.
    run_id: str = ""
    #: Its figures from the latest confirming race that it was in, with why it lost there.
    confirmed: Candidate | None = None
    #: Under the goal capacity, what it has shown since its latest confirming race.
    capacity: Capacity | None = None
    #: Why it cannot be handed over, whatever its figures.
    refusal: str = ""

    @property
    def status(self) -> str:
        return self.failure.partition(":")[0] or "ok"


@dataclass(frozen=True, kw_only=True)
class Trial(JsonFields):
    """How far one set of answers has been judged. Cells that give the same answers share it."""

    kind: str  # of the setup, as ``proof.kind_of`` names it
    rows: int
    verdict: Verdict
    #: For a failure, the name of the figure that it is due to.
    missed: str = ""
    #: Its agreement and accuracy, by the names of ``Readings``.
    readings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Findings(JsonFields):
    #: By the cell's id.
    cells: dict[str, Finding] = field(default_factory=dict)
    #: By the id of the answers, which ``Standings.answers_id`` gives.
    trials: dict[str, Trial] = field(default_factory=dict)

    def __getitem__(self, cell: Cell) -> Finding:
        return self.cells.get(cell.id) or Finding()

    def update(self, cell: Cell, **changes: Any) -> None:
        self.cells[cell.id] = replace(self[cell], **changes)
