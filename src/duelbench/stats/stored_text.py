"""What a stored result says in words alone, since it has no field for it."""

#: How the warnings begin that a comparison with the baseline has left in stored sweeps. These are
#: stored data, so they stay as they are when a warning is reworded.
_COMPARISON_WARNINGS = (
    "Measured apart from the baseline",
    "The speed-up drifted by over",
    "No speed-up:",
)


def is_comparison_warning(stored_warning: str) -> bool:
    """Return whether a stored warning is about the cell's baseline, and not about the cell."""
    return stored_warning.startswith(_COMPARISON_WARNINGS)
