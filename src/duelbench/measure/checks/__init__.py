"""Check that a setup computes what the reference does, and what the user's own code does."""
