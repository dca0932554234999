"""The requests that a worker answers. Nothing else in a worker imports this package."""
