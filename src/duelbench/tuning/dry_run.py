"""The candidates of a tune, for ``--dry-run``. No model is loaded, and nothing is written."""

import math

from duelbench.catalog.media import TEXT
from duelbench.core.abilities import is_exact
from duelbench.core.cells import Cell
from duelbench.core.decision import Wishes
from duelbench.data.drawing import rows_of
from duelbench.report.content import digits
from duelbench.report.content.listing import Listing
from duelbench.tuning import candidates, guesses, naming
from duelbench.tuning.entrants import entrants_in, row_counts
from duelbench.tuning.space import Space


def listing_of(space: Space, wishes: Wishes) -> Listing:
    """Return the table of the candidates, the most promising first."""
    medium = rows_of(space.workload).medium if space.workload.data else TEXT
    entrants = entrants_in(space, wishes, medium)
    total, spare = row_counts(space)
    task = space.workload.task_kind
    rivals = sorted(entrants.setups, key=lambda one: -guesses.gain_of(guesses.traits_of(one, task)))
    shapes = candidates.shapes_in(space, wishes, medium, total or math.inf)
    rows = []
    for setup in (space.baseline, *rivals):
        candidate = naming.unmeasured(Cell(shapes[0], setup), space.baseline)
        rows.append(
            [candidate.in_words, candidate.keys, "lossless" if is_exact(setup) else "judged"]
        )

    notes = [
        f"That is {digits.count(len(rows), 'candidate')}. One that cannot beat the best so far, "
        "or whose package is not installed, is not tried."
    ]
    variants = [
        *(f"batch={shape.batch} padding={shape.padding}" for shape in shapes[1:]),
        *(f"threads={count}" for count in candidates.fewer_threads_in(space, wishes)),
        *(layout.keys for layout in candidates.layouts_in(space, wishes)),
    ]
    if variants:
        notes.append(f"The leaders are also tried with: {'; '.join(variants)}.")
    if not all(map(is_exact, rivals)):
        notes.append(f"Answers are judged on up to {spare:,} rows that calibration does not see.")
    return Listing(
        name="candidates",
        title=f"Candidates for {space.workload.model}",
        header=("setup", "keys", "answers"),
        rows=rows,
        notes=[*notes, *entrants.notes],
        text_columns=3,
    )
