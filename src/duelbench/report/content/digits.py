"""Numbers with no more digits than their precision supports."""

import math

from duelbench.core.results import Estimate, Result, Timing

#: An interval's end beyond this factor is not spelled out.
_VAST = 10_000
#: An interval whose ends are within this factor of each other keeps two decimals for longer.
_NARROW = 1.1
#: Keeps a float's last bit from rounding an exact end outwards by a whole digit.
_FLOAT_NOISE = 1e-9


def _rounded(value: float, decimals: int) -> str:
    """Write a number to so many decimals. Below 0, they round to tens, hundreds and so on."""
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def _decimals_to_first_digit(value: float) -> int:
    """Return 0 for 3.2, 2 for 0.032, and -1 for 32."""
    return -math.floor(math.log10(value))


def significant(value: float, digits: int = 3) -> str:
    """Write a positive number with so many significant digits."""
    if value > 0:
        return _rounded(value, _decimals_to_first_digit(value) + digits - 1)
    return "0"


def _decimals_for(value: float, spread: float) -> int:
    """Return the decimals that reach the spread's first digit, or its second after a 1.

    The value keeps two to four digits all the same.
    """
    for_two_digits = _decimals_to_first_digit(value) + 1
    for_four_digits = for_two_digits + 2
    for_the_spread = _decimals_to_first_digit(spread / 2) if spread > 0 else for_four_digits
    return min(max(for_the_spread, for_two_digits), for_four_digits)


def mean_and_std(timing: Timing) -> str:
    """Write a latency in ms as ``123 ± 4``. A deviation is never rounded down to 0."""
    mean_ms = timing.latency_mean_ms
    std_ms = timing.latency_std_ms
    if std_ms is None:
        return significant(mean_ms, 2)
    decimals = _decimals_for(mean_ms, std_ms)
    last_digit = 10.0**-decimals
    return f"{_rounded(mean_ms, decimals)} ± {_rounded(max(std_ms, last_digit), decimals)}"


def _decimals_for_ratio(ratio: Estimate) -> int:
    for_two_digits = _decimals_to_first_digit(ratio.value) + 1
    if ratio.low is None or ratio.high is None:
        return for_two_digits
    half_width = (ratio.high - ratio.low) / 2
    return min(_decimals_for(ratio.value, half_width), max(for_two_digits, 2))


def factor(speedup: Estimate) -> str:
    """Write how many times faster or slower a speed-up is, so never a number below 1."""
    at_least_one = speedup if speedup.value >= 1 else speedup.inverse
    return _rounded(at_least_one.value, _decimals_for_ratio(at_least_one)) + "x"


def _end_as_factor(end: float, *, is_upper: bool, is_narrow: bool) -> str:
    """Write an end of a speed-up's interval as a factor of 1 or more.

    It is rounded outwards, so that an interval never looks narrower than it is.
    """
    is_faster = end >= 1
    size = end if is_faster else 1 / end
    if size > _VAST:
        return f"over {_VAST:,}"
    if size < 2 or (is_narrow and size < 10):
        decimals = 2
    elif size < 20:
        decimals = 1
    else:
        decimals = 0
    scaled = size * 10**decimals
    is_far_from_one = is_upper == is_faster
    if is_far_from_one:
        outwards = math.ceil(scaled - _FLOAT_NOISE)
    else:
        outwards = math.floor(scaled + _FLOAT_NOISE)
    return _rounded(outwards / 10**decimals, decimals)


def interval(speedup: Estimate) -> str:
    """Write a speed-up's interval: ``4.9 to 5.8x slower``, or ``1.20x slower to 29x faster``."""
    if speedup.low is None or speedup.high is None:
        return "no interval"
    is_narrow = speedup.high < _NARROW * speedup.low
    low = _end_as_factor(speedup.low, is_upper=False, is_narrow=is_narrow)
    high = _end_as_factor(speedup.high, is_upper=True, is_narrow=is_narrow)
    if speedup.low >= 1:
        return f"{low} to {high}x faster"
    if speedup.high < 1:
        return f"{high} to {low}x slower"
    return f"{low}x slower to {high}x faster"


def with_interval(figure: str, low: float | None, high: float | None) -> str:
    """Put a figure's interval after its text, if it has one: ``5.52 ms (5.04 to 5.97)``."""
    if not (low and high):
        return figure
    return f"{figure} ({significant(low)} to {significant(high)})"


def above(value: float, limit: float) -> str:
    """Write a number with as many digits as it takes to see that it is above the limit."""
    for digits in range(3, 10):
        text = significant(value, digits)
        if float(text.replace(",", "")) > limit:
            return text
    return str(value)


def if_known(value: float | None) -> str:
    """Write a number with three significant digits, or a dash if it was not measured."""
    return "-" if value is None else significant(value)


def median_or_status(result: Result | None) -> str:
    """Write a cell's median latency in ms, or its status if it has none."""
    if result is None:
        return "-"
    if result.timing is None:
        return result.status
    return significant(result.timing.latency_median_ms)


def count(number: int, noun: str) -> str:
    """Write ``1 cell`` or ``2 cells``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def error(output_error: float | None) -> str:
    """Write a relative error of outputs with one digit, as ``3e-6``."""
    if output_error is None:
        return "not checked"
    return f"{output_error:.0e}".replace("e-0", "e-") if output_error else "0"


def token_times(first_token_ms: float, later_tokens_per_s: float | None) -> str:
    """Write how long generation takes for its first token, and how fast it writes the rest."""
    first = f"the first token takes {significant(first_token_ms)} ms"
    if not later_tokens_per_s:
        return first
    return f"{first}, and then it writes {significant(later_tokens_per_s)} tokens/s"
