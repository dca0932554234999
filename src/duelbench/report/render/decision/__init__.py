"""The chart of a tune's decision, and its part of the HTML page."""
