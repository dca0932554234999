"""The machine that is measured on, and its lock."""
