"""Start, pause and watch workers, let them take turns, and decide when to stop."""
