"""``python run.py ARGS`` is the installed ``duelbench ARGS``, from this checkout."""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # `mlflow run` reuses a conda environment that may hold an older copy of the package.
    sys.path.insert(0, str(Path(__file__).resolve().parent / "src"))

    if not importlib.util.find_spec("hydra"):
        sys.exit("duelbench's packages are missing. Run: make install && source .venv/bin/activate")

    from duelbench.cli import main

    sys.exit(main())
