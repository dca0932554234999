"""How far answers are alike, in words that a sweep's report and a decision share."""

from duelbench.core.decision import Candidate
from duelbench.core.results import Result, percent_of


def share_of(value: float, low: float | None, high: float | None, decimals: int = 1) -> str:
    """Write a share in percent, with its interval if it has one."""
    percent = f"{percent_of(value, decimals)}%"
    if low is None or high is None:
        return percent
    return f"{percent} ({percent_of(low, decimals)} to {high * 100:.{decimals}f})"


def of_neighbours(cell: Result | Candidate) -> str:
    """Say how many of each row's neighbours stay the same.

    The text is empty unless the model is an embedder that was judged on enough rows.
    """
    if cell.neighbour_overlap is None:
        return ""
    kept = share_of(cell.neighbour_overlap, cell.neighbour_overlap_low, cell.neighbour_overlap_high)
    return f"{kept} of each row's ten neighbours among {cell.agreement_rows:,.0f}"


def of_the_cut(cell: Result | Candidate) -> str:
    """Say what a typed ``seq_len`` does to the rows that the model would have read otherwise."""
    text = f"seq_len changes what the model reads of {cell.recut_rows:,.0f} rows"
    if cell.cut_agreement is None:
        return f"{text}, and what that does to their answers was not measured"
    agreement = share_of(cell.cut_agreement, cell.cut_agreement_low, cell.cut_agreement_high)
    text += (
        f". On {cell.cut_agreement_rows:,.0f} of them, the answers agree with those without "
        f"seq_len in {agreement}"
    )
    if cell.cut_neighbour_overlap is None:
        return text
    kept = share_of(
        cell.cut_neighbour_overlap, cell.cut_neighbour_overlap_low, cell.cut_neighbour_overlap_high
    )
    return f"{text}, and keep {kept} of ten neighbours"
