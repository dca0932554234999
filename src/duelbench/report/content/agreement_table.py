"""The table of speed against agreement, for cells that ran on the user's data."""

from collections.abc import Callable, Iterator, Sequence

from duelbench.core.decision import REJECTED
from duelbench.core.results import UNVERIFIED, Result, nats_of, percent_of
from duelbench.report.content import digits, likeness, stored_text, wording
from duelbench.report.content.decision.tune_races import is_rejected
from duelbench.report.content.listing import Listing, with_asides
from duelbench.report.content.sections import Section, shape_of


def listing_of(section: Section) -> Listing | None:
    """Return the section's table, or None if no cell of it ran on data."""
    cells = [result for row in section.grid.values() for result in row.values()]
    results = [result for result in cells if result.timing and result.timed_rows]
    if not results:
        return None
    columns: dict[str, Callable[[Result], str]] = {
        "batch x len": lambda result: str(shape_of(result)),
        "setup": _setup,
        section.throughput_unit: lambda result: digits.significant(result.timed.throughput),
        "speed": lambda result: wording.against_baseline(result) or "-",
        "agreement": _agreement,
    }
    if any(result.neighbour_overlap is not None for result in results):
        columns["neighbours"] = _neighbours
    if any(result.kl_divergence is not None for result in results):
        columns["KL"] = _kl_divergence
        del columns[section.throughput_unit]  # for room; a generator's rates have their own table
    if any(result.accuracy is not None for result in results):
        columns["accuracy"] = _accuracy
    if any(result.timed.real_time_factor for result in results):
        columns["RTF"] = lambda result: digits.if_known(result.timed.real_time_factor)
    notes = [
        *_notes_on_columns(results),
        *_notes_on_disagreement(results),
        *_notes_on_timed_rows(results),
    ]
    return Listing(
        name="quality",
        title="Speed against agreement",
        header=tuple(columns),
        rows=[[text_of(result) for text_of in columns.values()] for result in results],
        notes=list(dict.fromkeys(notes)),
        setup_column=1,
    )


def _setup(result: Result) -> str:
    return with_asides(result.series, REJECTED if is_rejected(result) else "")


def _agreement(result: Result) -> str:
    return _share(result, result.agreement, result.agreement_low, result.agreement_high)


def _neighbours(result: Result) -> str:
    return _share(
        result,
        result.neighbour_overlap,
        result.neighbour_overlap_low,
        result.neighbour_overlap_high,
    )


def _kl_divergence(result: Result) -> str:
    if result.is_reference or result.kl_divergence is None:
        return "-"
    return with_asides(nats_of(result.kl_divergence), likeness.interval_of_kl(result))


def _share(result: Result, value: float | None, low: float | None, high: float | None) -> str:
    """Write how much of the reference's answers a cell keeps, with the interval as an aside."""
    if result.is_reference:
        return "reference"
    if value is None:
        return "not measured"
    interval = "" if low is None or high is None else f"{percent_of(low, 1)} to {high * 100:.1f}"
    return with_asides(f"{percent_of(value)}%", interval)


def _accuracy(result: Result) -> str:
    if result.accuracy is None:
        return "-"
    change = "" if result.accuracy_change is None else f"{result.accuracy_change * 100:+.2f}"
    return with_asides(f"{result.accuracy:.2%}", change)


def _items_of(result: Result) -> str:
    """Return the word for the pieces of the cell's data."""
    return "rows" if result.timed_tokens else "files"


def _with_article(noun_phrase: str) -> str:
    """Put "the" before a phrase, unless it begins with a number."""
    return f"the {noun_phrase}" if noun_phrase[:1].isalpha() else noun_phrase


def _notes_on_columns(results: Sequence[Result]) -> Iterator[str]:
    """Say what the figures are, and what they rest on."""
    judged = [result for result in results if not result.is_reference]
    for result in judged:
        if result.agreement_rows:
            yield (
                f"Agreement with the reference is {_with_article(result.agreement_measure)}, "
                f"on {result.agreement_rows:,.0f} {_items_of(result)}, with its 95% interval."
            )
    for result in judged:
        if result.neighbour_overlap is not None:
            yield (
                "Neighbours is the share of each row's ten nearest among those "
                f"{result.agreement_rows:,.0f} that stay the same."
            )
    if any(result.kl_divergence is not None for result in judged):
        yield (
            "KL is how far a setup's odds for the next token are from the reference's, in nats "
            "for a token, along the reference's text. 0 is the same."
        )
    for result in results:
        if result.calibration_rows and result.agreement_rows:
            yield (
                f"That leaves out the {result.calibration_rows:,.0f} {_items_of(result)} that "
                "int8 was calibrated on, for every setup."
            )
    for result in results:
        if result.verified_against not in ("", UNVERIFIED):
            yield (
                f"On a sample of the {_items_of(result)}, the reference gave the answers of "
                f"{result.verified_against}."
            )
    for result in results:
        if result.recut_rows:
            yield f"At {shape_of(result)}, {likeness.of_the_cut(result)}."
    if any(result.accuracy_change is not None for result in results):
        yield "Below an accuracy stands its difference from the reference's, in points."
    if any(result.timed.real_time_factor for result in results):
        yield "RTF, the real-time factor, is the seconds of work for each second of audio."


def _notes_on_disagreement(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        if result.agreement_rows and result.agreement is None:
            yield "There is no agreement where the reference's answers are all empty or alike."
        if result.first_departures:
            yield (
                f"The text of {result.series} at {shape_of(result)} departs from the reference's "
                f"in rows {result.first_departures}."
            )
        elif result.differing_rows:
            yield (
                f"{result.series} at {shape_of(result)} differs in {_items_of(result)} "
                f"{result.differing_rows}."
            )


def _notes_on_timed_rows(results: Sequence[Result]) -> Iterator[str]:
    """Say for each workload how much of the data was timed."""
    for result in {result.workload_id: result for result in results}.values():
        _, across = stored_text.split_label(result.series)
        workload = " ".join([str(shape_of(result)), *across])
        timed = f"{result.timed_rows:,.0f} {_items_of(result)} were"
        if result.timed_rows == 1:
            timed = f"1 {_items_of(result).removesuffix('s')} was"
        text = f"At {workload}, {timed} timed"
        if result.padding_share:
            text += f", {result.padding_share:.0%} of a batch is padding"
        yield f"{text}, and preprocessing adds {digits.if_known(result.preprocess_ms)} ms a call."
