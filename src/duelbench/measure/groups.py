"""Race all cells together, or in smaller groups where their workers do not all fit in memory."""

from duelbench.core.cells import Cell
from duelbench.measure.race_set import RaceSet, Setback
from duelbench.measure.timing import Group, time_group


def race_in_groups(race_set: RaceSet) -> None:
    """Time every cell that has not failed, in as few groups as memory allows.

    After a setback, the group begins again: without the cell if that has failed, or else with
    more room. Room is made first by ending the workers outside the group, then by splitting it.
    """
    state = race_set.state
    pool = race_set.pool
    if not state.cells_left:
        return
    waiting = _first_groups(state.cells_left, pool.latest_groups)
    is_memory_tight = len(waiting) > 1
    pool.latest_groups = []
    timed_labels: set[str] = set()
    while waiting:
        group = state.without_failed(waiting.pop(0))
        labels = [cell.label for cell in group]
        if timed_labels.issuperset(labels):
            continue
        if is_memory_tight:
            pool.end(but=group)
        try:
            time_group(race_set, group)
        except Setback as setback:
            if setback.is_crowded:
                is_memory_tight = True
            if setback.is_crowded and not pool.holds_more_than(group):
                waiting = _split(group, setback.cell, baseline=state.race[0]) + waiting
            else:
                waiting.insert(0, group)
        else:
            pool.latest_groups.append(labels)
            timed_labels.update(labels)


def _first_groups(cells: Group, earlier_groups: list[list[str]]) -> list[Group]:
    """Return the groups to try first: those of the previous shape, or else one of all cells.

    What did not fit at a smaller shape will not now. The group that is still loaded goes first.
    But a cell that ran alone gets a new chance, since it has no verdict without its baseline.
    """
    by_label = {cell.label: cell for cell in cells}
    are_the_same_cells = set().union(*earlier_groups) == by_label.keys()
    has_one_run_alone = any(len(labels) < 2 for labels in earlier_groups)
    if not are_the_same_cells or has_one_run_alone:
        return [cells]
    return [[by_label[label] for label in labels] for labels in reversed(earlier_groups)]


def _split(group: Group, crowded: Cell, baseline: Cell) -> list[Group]:
    """Return two smaller groups that share the baseline, or at last each cell alone.

    The second group begins with the cell that had no room, unless that leaves the first empty.
    """
    shared = [baseline] if group[0] is baseline else []
    others = group[len(shared) :]
    if len(others) < 2:
        return [[cell] for cell in group]
    cut = max(others.index(crowded), 1) if crowded in others else 1
    return [shared + others[:cut], shared + others[cut:]]
