"""Pieces of messages and of the help. Those that list tasks or dtypes read the catalog."""

from collections.abc import Callable

from duelbench.catalog.precisions import PRECISIONS, Precision
from duelbench.catalog.tasks import TASKS, Task
from duelbench.errors import one_after_another


def tasks_where(condition: Callable[[Task], bool]) -> str:
    """Return the tasks that meet the condition, as they are typed: "task=a or task=b"."""
    overrides = [f"task={task.name}" for task in TASKS.values() if condition(task)]
    return one_after_another(overrides, "or")


def dtypes_where(condition: Callable[[Precision], bool]) -> str:
    """Return the precisions that meet the condition, as they are typed: "dtype=a or dtype=b"."""
    overrides = [f"dtype={name}" for name, precision in PRECISIONS.items() if condition(precision)]
    return one_after_another(overrides, "or")


def singular_or_plural(noun: str, count: int) -> str:
    """Return the noun as it stands after that count. Its plural must end in a plain s."""
    return noun if count == 1 else f"{noun}s"


def threads_in_words(threads: int, instances: int) -> str:
    """Return "4 threads", or with several instances "2 instances of 1 thread"."""
    of_each = f"{threads:,} {singular_or_plural('thread', threads)}"
    return f"{instances} instances of {of_each}" if instances > 1 else of_each
