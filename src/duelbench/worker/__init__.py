"""One setup in its own process. May import one framework, transformers and NumPy; nothing else."""
