"""The best throughput inside a latency or memory budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from duelbench.cells import grouped
from duelbench.report import digits
from duelbench.report.sections import sections_of
from duelbench.results import Result

HEADER = ("model", "length", "setup", "batch", "tokens/s", "ms", "MB")


@dataclass(frozen=True)
class Budget:
    latency_ms: float | None = None
    memory_mb: float | None = None

    @property
    def title(self) -> str:
        limits = [f"{self.latency_ms:g} ms a call (median)"] if self.latency_ms else []
        limits += [f"{self.memory_mb:,.0f} MB"] if self.memory_mb else []
        return f"Best throughput within {' and '.join(limits)}"

    def allows(self, result: Result) -> bool:
        """A cell whose memory was not measured is not known to fit."""
        if result.status != "ok":
            return False
        used_mb = result.memory_mb
        is_quick = not self.latency_ms or result.timed.latency_median_ms <= self.latency_ms
        return is_quick and (
            not self.memory_mb or (used_mb is not None and used_mb <= self.memory_mb)
        )


def choices(results: Sequence[Result], budget: Budget) -> Iterator[tuple[str, int, Result | None]]:
    """For each model and length."""
    for section in sections_of(results):
        lengths = grouped(section.results, lambda result: result.seq_len)
        for seq_len, members in sorted(lengths.items()):
            allowed = filter(budget.allows, members)
            yield section.title, seq_len, max(allowed, key=_throughput, default=None)


def _throughput(result: Result) -> float:
    return result.timed.tokens_per_s


def lines(results: Sequence[Result], budget: Budget) -> list[tuple[str, ...]]:
    found: list[tuple[str, ...]] = []
    for title, seq_len, best in choices(results, budget):
        if best is None:
            found.append((title, str(seq_len), "nothing fits", "", "", "", ""))
            continue
        used_mb = best.memory_mb
        found.append((
            title,
            str(seq_len),
            best.series + (" (tied)" if best.standing == "tie" else ""),
            str(best.batch),
            digits.significant(_throughput(best), 2),
            digits.significant(best.timed.latency_median_ms),
            "" if used_mb is None else digits.significant(used_mb),
        ))  # fmt: skip
    return found
