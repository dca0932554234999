"""Intervals and verdicts, as pure functions. docs/methodology.md explains the choices."""
