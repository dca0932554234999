"""How far answers are alike, in words that a sweep's report and a decision share."""

from duelbench.core.decision import Candidate
from duelbench.core.results import Result, percent_of


def share_of(value: float, low: float | None, high: float | None, decimals: int = 1) -> str:
    """Return a share in percent, with its interval if it has one."""
    said = f"{percent_of(value, decimals)}%"
    if low is None or high is None:
        return said
    return f"{said} ({percent_of(low, decimals)} to {high * 100:.{decimals}f})"


def of_neighbours(one: Result | Candidate) -> str:
    """Empty unless it is an embedder that was judged on enough rows."""
    if one.neighbour_overlap is None:
        return ""
    share = share_of(one.neighbour_overlap, one.neighbour_overlap_low, one.neighbour_overlap_high)
    return f"{share} of each row's ten neighbours among {one.agreement_rows:,.0f}"


def of_the_cut(one: Result | Candidate) -> str:
    """Say what a typed ``seq_len`` does to the rows that the model would have read otherwise."""
    said = f"seq_len changes what the model reads of {one.recut_rows:,.0f} rows"
    if one.cut_agreement is None:
        return f"{said}, and what that does to their answers was not measured"
    share = share_of(one.cut_agreement, one.cut_agreement_low, one.cut_agreement_high)
    said += f". On {one.cut_agreement_rows:,.0f} of them, the answers agree with those without "
    said += f"seq_len in {share}"
    if one.cut_neighbour_overlap is None:
        return said
    ends = one.cut_neighbour_overlap_low, one.cut_neighbour_overlap_high
    return f"{said}, and keep {share_of(one.cut_neighbour_overlap, *ends)} of ten neighbours"
