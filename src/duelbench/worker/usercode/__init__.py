"""The user's own code, in any framework: importing it, calling it, and reading what it returns."""
