"""The driver's side of worker processes: start, watch, pause and end them."""
