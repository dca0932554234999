"""Which rivals may compete. A lossy one may only if the rows are enough to show its agreement."""

from typing import NamedTuple

from duelbench.catalog.media import TEXT
from duelbench.catalog.precisions import FLOAT32
from duelbench.core.abilities import is_exact
from duelbench.core.decision import Wishes
from duelbench.core.keys import Setup
from duelbench.data.drawing import MOST_FILES, MOST_GENERATED, MOST_ROWS, rows_of
from duelbench.data.rows import FEWEST_TO_CALIBRATE, spare_of
from duelbench.errors import BadInput
from duelbench.measure.checks.agreement import FEWEST_FOR_NEIGHBOURS
from duelbench.stats.sequential import rows_needed
from duelbench.tuning import candidates
from duelbench.tuning.proof import FEWEST_PROMPTS_TO_PASS, strictest_limit
from duelbench.tuning.space import Space


class Entrants(NamedTuple):
    setups: list[Setup]
    #: Sentences on those that were left out.
    notes: list[str]


def entrants_in(space: Space, wishes: Wishes, medium: str) -> Entrants:
    """Return the rivals. Refuse the command if it asks only for ones that cannot be judged."""
    setups, emulated = candidates.setups_in(space, wishes)
    shortage = _shortage_of_rows(space, wishes, medium)
    if not shortage:
        not_tried = f"Not tried: {' and '.join(emulated)}, which this processor would emulate."
        return Entrants(setups, [not_tried] if emulated else [])
    lossless = list(filter(is_exact, setups))
    if lossless == setups:
        return Entrants(setups, [])
    lossy = sorted({setup.dtype for setup in setups if not is_exact(setup)} - {FLOAT32.name})
    typed_dtypes = space.values_of("dtype")
    if typed_dtypes and FLOAT32.name not in typed_dtypes:
        raise BadInput(f"dtype={','.join(lossy)} may change answers. {shortage}")
    return Entrants(
        lossless, [f"Only lossless setups competed, not {', '.join(lossy)}. {shortage}"]
    )


def row_counts(space: Space) -> tuple[int, int]:
    """Return how many rows are drawn from the data, and how many calibration leaves to judge."""
    workload = space.workload
    if not workload.data:
        return 0, 0
    rows = rows_of(workload)
    return len(rows.chosen), len(rows.spare(workload.seed))


def _shortage_of_rows(space: Space, wishes: Wishes, medium: str) -> str:
    """Say why not even a setup that changes no answer could show the limits, if that is so."""
    total, spare = row_counts(space)
    least = strictest_limit(wishes)
    flag = "--min-agreement" if least == wishes.min_agreement else "--min-neighbours"
    limit = f"{flag} {least:g}"
    most, unit = (MOST_ROWS, "rows") if medium == TEXT else (MOST_FILES, "files")
    if wishes.max_kl:
        most = MOST_GENERATED
    needed = rows_needed(least) or most + 1
    if wishes.max_kl and needed <= FEWEST_PROMPTS_TO_PASS:
        needed, limit = FEWEST_PROMPTS_TO_PASS, f"--max-kl {wishes.max_kl:g}"
    if wishes.min_neighbours:
        needed = max(needed, FEWEST_FOR_NEIGHBOURS)
    if total >= FEWEST_TO_CALIBRATE and spare >= needed:
        return ""

    counts = range(FEWEST_TO_CALIBRATE, most + 1)
    enough = next((count for count in counts if spare_of(count) >= needed), None)
    if enough is None:
        return f"The {most:,} {unit} that duelbench uses at most cannot show {limit}. Lower it."
    if not space.workload.data:
        return f"With data= and {enough:,} {unit} or more, their answers could be judged."
    copies = ", of which some are copies" if spare_of(total) > spare else ""
    return f"To show {limit} takes {enough:,} different {unit} or more; data has {total:,}{copies}."
