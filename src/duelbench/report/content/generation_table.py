"""The table of a generation's two parts: the first token, and the writing of the rest."""

from collections.abc import Iterator, Sequence

from duelbench.core.cells import grouped
from duelbench.core.results import Result
from duelbench.report.content import digits, quality
from duelbench.report.content.listing import Listing, with_asides
from duelbench.report.content.sections import Section, shape_of


def listing_of(section: Section) -> Listing | None:
    """Return the section's table, or None if no first token of it was timed."""
    cells = [result for row in section.grid.values() for result in row.values()]
    results = [result for result in cells if result.timing and result.timing.first_token_ms]
    if not results:
        return None
    return Listing(
        name="generation",
        title="The first token, and the rest",
        header=("batch x len", "setup", "first token, ms", "then tokens/s"),
        rows=[
            [
                str(shape_of(result)),
                with_asides(result.series, *quality.marks_of(result)),
                digits.if_known(result.timed.first_token_ms),
                digits.if_known(result.later_tokens_per_s),
            ]
            for result in results
        ],
        notes=[_note_on_the_verdict(results), *_notes_on_split_leads(results)],
        setup_column=1,
    )


def _note_on_the_verdict(results: Sequence[Result]) -> str:
    new_tokens = " or ".join(dict.fromkeys(result.params["new_tokens"] for result in results))
    return (
        "Both are medians. Speeds and verdicts elsewhere are for the whole call: these prompts, "
        f"and new_tokens={new_tokens}."
    )


def _notes_on_split_leads(results: Sequence[Result]) -> Iterator[str]:
    """Say where the two parts have different leaders, each by more than the margin."""
    for race in grouped(results, lambda result: result.race).values():
        starter = min(race, key=_first_token_ms)
        writer = max(race, key=_later_tokens_per_s)
        allowed = 1 + starter.margin
        starts_sooner = _first_token_ms(writer) > _first_token_ms(starter) * allowed
        writes_faster = _later_tokens_per_s(writer) > _later_tokens_per_s(starter) * allowed
        if starts_sooner and writes_faster:
            yield (
                f"At {shape_of(starter)}, {starter.label} seems quickest to the first token, and "
                f"{writer.label} after it. So other lengths may have another winner."
            )


def _first_token_ms(result: Result) -> float:
    return result.timed.first_token_ms or 0


def _later_tokens_per_s(result: Result) -> float:
    return result.later_tokens_per_s or 0
