"""Exported graphs, and the backends that run them."""
