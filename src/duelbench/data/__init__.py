"""The user's own inputs: reading them, and choosing the rows that are checked and timed."""
