"""What one tune is about: who competes, in which shapes, on how many rows, and for what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from duelbench.catalog.tasks import Task
from duelbench.core.cells import Cell
from duelbench.core.decision import Wishes
from duelbench.core.keys import Setup, Workload
from duelbench.tuning import proof
from duelbench.tuning.candidates import Layout


@dataclass(frozen=True, kw_only=True)
class Job:
    wishes: Wishes
    baseline: Setup
    rivals: Sequence[Setup]
    #: The workload at each batch and padding. Setups are compared at the first.
    shapes: Sequence[Workload]
    #: The thread counts to try beside the baseline's.
    fewer_threads: Sequence[int] = ()
    #: The ways to run more instances than the baseline has.
    layouts: Sequence[Layout] = ()
    #: The setups that cannot run here, each with the reason.
    left_out: Sequence[tuple[Setup, str]] = ()
    notes: Sequence[str] = ()
    #: Plain PyTorch's seconds for one item.
    item_s: float
    #: How many setups may be built at once.
    lanes: int = 1
    #: How many rows were drawn from the data, and how many of them calibration leaves to judge.
    rows: int = 0
    spare_rows: int = 0
    #: A typed ``seq_len`` changes rows, so that not even float32 gives the model's own answers.
    recuts_rows: bool = False
    #: Hashes of what its findings rest on: see ``identity.py``.
    identity: Mapping[str, str] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return self.shapes[0].task_kind

    @cached_property
    def plain(self) -> Cell:
        """Plain PyTorch at the first shape, whose speed is the unit of all others."""
        return Cell(self.shapes[0], self.baseline)

    @cached_property
    def cells(self) -> list[Cell]:
        """Plain PyTorch and its rivals, at the first shape and with the most threads."""
        return [self.plain, *(Cell(self.shapes[0], setup) for setup in self.rivals)]

    @cached_property
    def variants(self) -> dict[str, list[Cell]]:
        """By the id of each of ``cells``: the same in other shapes, threads and instances."""
        return {
            cell.id: [
                *(replace(cell, workload=shape) for shape in self.shapes[1:]),
                *(
                    replace(cell, setup=replace(cell.setup, threads=count))
                    for count in self.fewer_threads
                ),
                *(
                    Cell(shape, replace(cell.setup, **layout._asdict()))
                    for shape in self.shapes
                    for layout in self.layouts
                ),
            ]
            for cell in self.cells
        }

    @cached_property
    def every_cell(self) -> list[Cell]:
        """All of ``cells``, and all their variants."""
        return [one for cell in self.cells for one in (cell, *self.variants[cell.id])]

    @cached_property
    def _bases(self) -> dict[str, Cell]:
        return {one.id: cell for cell in self.cells for one in (cell, *self.variants[cell.id])}

    def base_of(self, cell: Cell) -> Cell:
        """Return the one of ``cells`` that this cell is, or is a variant of."""
        return self._bases[cell.id]

    def has_more_instances(self, cell: Cell) -> bool:
        """Return whether the cell has one of the ``layouts``."""
        return cell.setup.instances > self.baseline.instances

    def undivided(self, cell: Cell) -> Cell:
        """Return the cell as it is without its layout, where it gives the same answers."""
        if not self.has_more_instances(cell):
            return cell
        return replace(cell, setup=self.base_of(cell).setup)

    @cached_property
    def trials(self) -> proof.Trials:
        """How the risk of a wrong pass is shared among the lossy rivals."""
        return proof.plan_trials(self.rivals, self.shapes, self.spare_rows, self.wishes)
