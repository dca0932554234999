"""Speed beside agreement, for cells that ran on the user's data."""

from collections.abc import Callable, Iterable

from duelbench.core.decision import REJECTED
from duelbench.core.results import UNVERIFIED, Result, percent_of
from duelbench.report.content import digits, likeness, wording
from duelbench.report.content.listing import Listing
from duelbench.report.content.sections import Section, shape_of
from duelbench.report.content.tune_races import is_rejected


def mark_of(*results: Result) -> str:
    """What stands beside the speed of a setup that is lossy, or that a tune has rejected.

    Of several cells, it has the worst one's agreement.
    """
    timed = [result for result in results if result.timing]
    marks = [REJECTED] if timed and all(map(is_rejected, timed)) else []
    if lossy := [result for result in timed if result.lossy]:
        marks.append(min(lossy, key=lambda result: result.agreement or -1).agreement_mark)
    return ", ".join(marks)


def marked(label: str, results: Iterable[Result]) -> str:
    """The label of a setup or a series, and its mark if it has one."""
    return with_mark(label, mark_of(*(r for r in results if label in (r.label, r.series))))


def with_mark(label: str, mark: str) -> str:
    return f"{label} ({mark})" if mark else label


def _setup(result: Result) -> str:
    return f"{result.series}\n{REJECTED}" if is_rejected(result) else result.series


def _agreement(result: Result) -> str:
    return _share(result, result.agreement, result.agreement_low, result.agreement_high)


def _neighbours(result: Result) -> str:
    ends = result.neighbour_overlap_low, result.neighbour_overlap_high
    return _share(result, result.neighbour_overlap, *ends)


def _share(result: Result, value: float | None, low: float | None, high: float | None) -> str:
    if result.is_reference:
        return "reference"
    if value is None:
        return "not measured"
    ends = "" if low is None or high is None else f"\n{percent_of(low, 1)} to {high * 100:.1f}"
    return f"{percent_of(value)}%{ends}"


def _accuracy(result: Result) -> str:
    if result.accuracy is None:
        return "-"
    change = "" if result.accuracy_change is None else f"\n{result.accuracy_change * 100:+.2f}"
    return f"{result.accuracy:.2%}{change}"


def _units(result: Result) -> str:
    return "rows" if result.timed_tokens else "files"


def _notes(results: list[Result]) -> list[str]:
    notes = [
        f"Agreement with the reference is {'the ' * r.agreement_measure[0].isalpha()}"
        f"{r.agreement_measure}, on {r.agreement_rows:,.0f} {_units(r)}, with its 95% interval."
        for r in results
        if r.agreement_rows and not r.is_reference
    ]
    notes += [
        f"Neighbours is the share of each row's ten nearest among those {r.agreement_rows:,.0f} "
        "that stay the same."
        for r in results
        if r.neighbour_overlap is not None and not r.is_reference
    ]
    notes += [
        f"That leaves out the {r.calibration_rows:,.0f} {_units(r)} that int8_static was "
        "calibrated on, for every setup."
        for r in results
        if r.calibration_rows and r.agreement_rows
    ]
    notes += [
        f"On a sample of the {_units(r)}, the reference gave the answers of {r.verified_against}."
        for r in results
        if r.verified_against not in ("", UNVERIFIED)
    ]
    notes += [f"At {shape_of(r)}, {likeness.of_the_cut(r)}." for r in results if r.recut_rows]
    if any(result.accuracy_change is not None for result in results):
        notes.append("Below an accuracy stands its difference from the reference's, in points.")
    if any(result.timed.real_time_factor for result in results):
        notes.append("RTF, the real-time factor, is the seconds of work for each second of audio.")
    for r in results:
        if r.agreement_rows and r.agreement is None:
            notes.append(
                "There is no agreement where the reference's answers are all empty or alike."
            )
        if r.differing_rows:
            notes.append(f"{r.series} at {shape_of(r)} differs in {_units(r)} {r.differing_rows}.")
    for r in {result.workload_id: result for result in results}.values():
        raced = "".join(f" {part}" for part in r.series.split("@")[1:])
        padding = f", {r.padding_share:.0%} of a batch is padding" if r.padding_share else ""
        notes.append(
            f"At {shape_of(r)}{raced}, {r.timed_rows:,.0f} {_units(r)} were timed{padding}, and "
            f"preprocessing adds {digits.if_known(r.preprocess_ms)} ms a call."
        )
    return list(dict.fromkeys(notes))


def listings_of(section: Section) -> list[Listing]:
    """One, or none without data."""
    cells = (result for row in section.grid.values() for result in row.values())
    results = [result for result in cells if result.timing and result.timed_rows]
    columns: dict[str, Callable[[Result], str]] = {
        "batch x len": lambda result: str(shape_of(result)),
        "setup": _setup,
        "items/s": lambda result: digits.if_known(result.timed.items_per_s),
        "speed": lambda result: wording.against_baseline(result) or "-",
        "agreement": _agreement,
    }
    if any(result.neighbour_overlap is not None for result in results):
        columns["neighbours"] = _neighbours
    if any(result.accuracy is not None for result in results):
        columns["accuracy"] = _accuracy
    if any(result.timed.real_time_factor for result in results):
        columns["RTF"] = lambda r: digits.if_known(r.timed.real_time_factor)
    rows = [tuple(text_of(result) for text_of in columns.values()) for result in results]
    title = "Speed against agreement"
    return [Listing("quality", title, tuple(columns), rows, _notes(results))] if rows else []
