"""``python run.py ARGS`` is the installed ``duelbench ARGS``, from this checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # `mlflow run` reuses a conda environment that may hold an older copy of the package.
    sys.path.insert(0, str(Path(__file__).resolve().parent / "src"))

    from duelbench.cli import main

    sys.exit(main())
