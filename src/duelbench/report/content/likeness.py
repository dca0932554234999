"""How far answers are alike, in words that a sweep's report and a decision share."""

from duelbench.core.decision import Candidate
from duelbench.core.results import Result, nats_of, percent_of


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


def interval_of_kl(cell: Result | Candidate) -> str:
    """Write the interval of a generator's KL divergence. It is empty if that is none, or all 0."""
    if cell.kl_divergence_low is None or cell.kl_divergence_high is None:
        return ""
    low, high = nats_of(cell.kl_divergence_low), nats_of(cell.kl_divergence_high)
    return "" if low == high else f"{low} to {high}"


def of_kl(cell: Result | Candidate) -> str:
    """Write a generator's KL divergence with its interval. It is empty for any other model."""
    if cell.kl_divergence is None:
        return ""
    interval = interval_of_kl(cell)
    return (
        f"{nats_of(cell.kl_divergence)} ({interval})" if interval else nats_of(cell.kl_divergence)
    )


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
