"""Race Transformer models across frameworks and accelerators.

Workers import this package from environments that have neither Hydra nor MLflow,
so this file imports nothing.
"""

__version__ = "0.1.0"
