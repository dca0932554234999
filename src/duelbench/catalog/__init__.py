"""What exists, as data. Nothing here imports a framework."""
