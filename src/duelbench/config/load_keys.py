"""The keys that do not go with ``rate`` or ``instances``, and how long requests arrive."""

from collections.abc import Collection, Sequence

from duelbench.config import schema
from duelbench.core.cells import Cell
from duelbench.core.declare import Flat
from duelbench.core.keys import Measure, Settings
from duelbench.core.wording import tasks_where
from duelbench.errors import BadInput

_MAX_SECONDS = "measure.max_seconds"
#: The usual ten seconds would seldom bring the thousand requests that a p99 needs.
_SECONDS_UNDER_A_RATE = 60
#: These keys of ``measure`` decide when timing stops, which a schedule does in their place.
_KEYS_THAT_STOP_TIMING = ("until", "precision")


def with_time_for_a_rate(flat: Flat, cells: Sequence[Cell], typed: Collection[str]) -> Flat:
    """Return the sweep's settings, with more time if it has a rate and nobody has set the time."""
    is_left_open = _MAX_SECONDS not in typed and flat[_MAX_SECONDS] == Measure().max_seconds
    if is_left_open and any(cell.workload.rate for cell in cells):
        return flat | {_MAX_SECONDS: _SECONDS_UNDER_A_RATE}
    return flat


def check_keys(cells: Sequence[Cell], settings: Settings) -> None:
    """Refuse what would have no effect, or no meaning, under a rate or in several instances."""
    for cell in cells:
        if (
            cell.setup.instances > 1 or cell.workload.rate
        ) and not cell.workload.task_kind.is_one_pass:
            key = "rate" if cell.workload.rate else "instances"
            tasks = tasks_where(lambda task: task.is_one_pass)
            raise BadInput(f"{key} is for {tasks}, not task={cell.workload.task}. Leave it out.")
    workloads = [cell.workload for cell in cells if cell.workload.rate]
    if not workloads:
        return
    defaults = Measure()
    for name in _KEYS_THAT_STOP_TIMING:
        value, default = getattr(settings.measure, name), getattr(defaults, name)
        if value != default:
            raise BadInput(
                f"rate draws its requests in advance, so it does not go with measure.{name}="
                f"{value}. Leave rate out, or use {schema.as_override(f'measure.{name}', default)}."
            )
    if any(workload.padding == "sorted" for workload in workloads):
        raise BadInput("requests are answered as they come, so rate has no padding=sorted.")
    if "batch" in settings.across:
        raise BadInput(
            "under a rate, a request is one batch, so batch sizes are not the same work. "
            "Leave across=batch out."
        )
