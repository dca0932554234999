"""Re-run cells beside the runs that they repeat."""

from collections.abc import Sequence

from duelbench.report import environment
from duelbench.report.sections import sections_of, shape_of
from duelbench.report.terminal import cell_lines, console_for, plain_table, printable
from duelbench.results import Record


def print_reruns(pairs: Sequence[tuple[Record, Record]]) -> None:
    console = console_for()
    olds = {new.tags["cell_id"]: old for old, new in pairs}
    for section in sections_of([new for _, new in pairs]):
        console.print(printable(f"\n{section.title}: old and new, ms per call"), style="bold")
        table = plain_table("batch x len", "setup", "old", "new", left=2)
        for new in section.records:
            old = olds[new.tags["cell_id"]]
            setup = new.label if old.label == new.label else f"{old.label} -> {new.label}"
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


def _changed_params(pairs: Sequence[tuple[Record, Record]]) -> list[str]:
    """Those that make it another workload, which the table would not show."""
    keys = ("model", "weights", "seed", "task", "batch", "seq_len", "new_tokens")
    changes = (
        f"{key}: {old.params.get(key, 'none')} -> {new.params.get(key, 'none')}"
        for old, new in pairs
        for key in keys
        if old.params.get(key) != new.params.get(key)
    )
    return list(dict.fromkeys(changes))
