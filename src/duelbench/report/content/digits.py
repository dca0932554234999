"""Numbers with no more digits than their precision supports."""

import math

from duelbench.core.results import Estimate, Result, Timing

_VAST = 10_000


def _at(value: float, decimals: int) -> str:
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def significant(value: float, digits: int = 3) -> str:
    return _at(value, digits - 1 - math.floor(math.log10(value))) if value > 0 else "0"


def _decimals(value: float, spread: float) -> int:
    """To the spread's first digit (its second after a 1), keeping two to four of the value's."""
    first = -math.floor(math.log10(value))
    wanted = -math.floor(math.log10(spread / 2)) if spread > 0 else first + 3
    return min(max(wanted, first + 1), first + 3)


def mean_and_std(timing: Timing) -> str:
    mean, std = timing.latency_mean_ms, timing.latency_std_ms
    if std is None:
        return significant(mean, 2)
    decimals = _decimals(mean, std)
    return f"{_at(mean, decimals)} ± {_at(max(std, 10.0**-decimals), decimals)}"


def _ratio_decimals(estimate: Estimate) -> int:
    first = -math.floor(math.log10(estimate.value))
    if estimate.low is None or estimate.high is None:
        return first + 1
    return min(_decimals(estimate.value, (estimate.high - estimate.low) / 2), max(first + 1, 2))


def factor(estimate: Estimate) -> str:
    """How many times faster or slower, so never below 1."""
    larger = estimate if estimate.value >= 1 else estimate.inverse
    return _at(larger.value, _ratio_decimals(larger)) + "x"


def _end(ratio: float, is_upper: bool, is_narrow: bool) -> tuple[str, str]:
    """Rounded outwards, so that an interval never looks narrower than it is."""
    size, way = (ratio, "faster") if ratio >= 1 else (1 / ratio, "slower")
    if size > _VAST:
        return f"over {_VAST:,}", way
    decimals = 2 if size < (10 if is_narrow else 2) else 1 if size < 20 else 0
    scaled = size * 10**decimals
    rounded = math.ceil(scaled - 1e-9) if is_upper == (ratio >= 1) else math.floor(scaled + 1e-9)
    return _at(rounded / 10**decimals, decimals), way


def interval(speedup: Estimate) -> str:
    """``4.9 to 5.8x slower``, or ``1.20x slower to 29x faster``."""
    if speedup.low is None or speedup.high is None:
        return "no interval"
    is_narrow = speedup.high < 1.1 * speedup.low
    low, low_way = _end(speedup.low, False, is_narrow)
    high, way = _end(speedup.high, True, is_narrow)
    if low_way != way:
        return f"{low}x slower to {high}x faster"
    return f"{low} to {high}x faster" if way == "faster" else f"{high} to {low}x slower"


def above(value: float, limit: float) -> str:
    """With as many digits as it takes to see that it is above the limit."""
    texts = (significant(value, digits) for digits in range(3, 10))
    return next((text for text in texts if float(text.replace(",", "")) > limit), str(value))


def if_known(value: float | None) -> str:
    return "-" if value is None else significant(value)


def median_or_status(result: Result | None) -> str:
    if result is None or result.timing is None:
        return result.status if result else "-"
    return significant(result.timing.latency_median_ms)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def error(output_error: float | None) -> str:
    if output_error is None:
        return "not checked"
    return f"{output_error:.0e}".replace("e-0", "e-") if output_error else "0"


def token_times(timing: Timing) -> str:
    first = f"first token {significant(timing.first_token_ms or 0, 2)} ms"
    further = timing.next_token_ms
    return first + (
        f", then {significant(further, 2)} ms each (medians)" if further else " (median)"
    )
