"""Runs in each Python that the tests start. Collecting took a fifth of their imports' time."""

import atexit
import gc

gc.set_threshold(100_000, 20, 20)
atexit.register(gc.freeze)
