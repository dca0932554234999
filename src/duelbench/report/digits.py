"""Numbers with no more digits than their precision supports."""

import math

from duelbench.results import Estimate, Timing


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


def ratio(estimate: Estimate) -> str:
    return _at(estimate.value, _ratio_decimals(estimate)) + "x"


def interval(estimate: Estimate) -> str:
    """Rounded outwards, so that it never looks narrower than it is."""
    if estimate.low is None or estimate.high is None:
        return "no interval"
    decimals = _ratio_decimals(estimate)
    if min(abs(estimate.low - 1), abs(estimate.high - 1)) < 0.1:  # where the verdict turns
        decimals = max(decimals, 2)
    scale = 10**decimals
    low, high = math.floor(estimate.low * scale + 1e-9), math.ceil(estimate.high * scale - 1e-9)
    return f"{_at(low / scale, decimals)} to {_at(high / scale, decimals)}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def error(output_error: float | None) -> str:
    if output_error is None:
        return "not checked"
    return f"{output_error:.0e}".replace("e-0", "e-") if output_error else "0"


def token_times(timing: Timing) -> str:
    first = f"first token {significant(timing.first_token_ms or 0, 2)} ms"
    further = timing.next_token_ms
    return first + (f", then {significant(further, 2)} ms each" if further else "")
