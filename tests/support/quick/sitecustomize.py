"""Runs in each Python that the tests start."""

import atexit
import gc
import sys

# Collecting took a fifth of their imports' time.
gc.set_threshold(100_000, 20, 20)
atexit.register(gc.freeze)

# transformers imports scikit-learn, and with it SciPy and pandas, wherever it is installed, for a
# kind of generation that no worker or handed-over script uses. This makes it seem absent to them.
# A worker that a driver starts is left alone: it may be asked to import sentence-transformers.
_WITHOUT_SKLEARN = ("probe_worker.py", "predict.py", '["backend"')
if any(sign in word for word in sys.orig_argv for sign in _WITHOUT_SKLEARN):
    sys.modules["sklearn"] = None
