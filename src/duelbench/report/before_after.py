"""Re-run cells beside the runs that they repeat."""

from collections.abc import Sequence

from duelbench.declare import params_under
from duelbench.keys import WORKLOAD_KEYS
from duelbench.report import environment
from duelbench.report.sections import sections_of, shape_of
from duelbench.report.terminal import cell_lines, console_for, plain_table, printable
from duelbench.results import Result


def print_reruns(pairs: Sequence[tuple[Result, Result]]) -> None:
    console = console_for()
    olds = {new.cell_id: old for old, new in pairs}
    for section in sections_of([new for _, new in pairs]):
        console.print(printable(f"\n{section.title}: old and new, ms per call"), style="bold")
        table = plain_table("batch x len", "setup", "old", "new", left=2)
        for new in section.results:
            old = olds[new.cell_id]
            setup = new.setup if old.setup == new.setup else f"{old.setup} -> {new.setup}"
            texts = str(shape_of(new)), setup, cell_lines(old)[0], cell_lines(new)[0]
            table.add_row(*map(printable, texts))
        console.print(table)
    changes = environment.changes(olds.values(), (new for _, new in pairs))
    changes += _changed_params(pairs)
    console.print(
        printable("Changed:\n  " + "\n  ".join(changes))
        if changes
        else "Same hardware and versions."
    )
    console.print("Old and new were not timed side by side, so a difference may be the machine's.")


def _changed_params(pairs: Sequence[tuple[Result, Result]]) -> list[str]:
    """Those that make it another workload, which the table would not show."""
    changes = (
        f"{key}: {old.params.get(key, 'none')} -> {new.params.get(key, 'none')}"
        for old, new in pairs
        for key in params_under(WORKLOAD_KEYS, {**old.params, **new.params})
        if old.params.get(key) != new.params.get(key)
    )
    return list(dict.fromkeys(changes))
