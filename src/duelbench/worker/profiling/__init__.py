"""Where a call's time goes, in terms that hold for any engine.

An engine's ``Profiler`` gives the kernels that ran, ``kinds`` sorts them, and ``attribution``
shares the call's time out among them. ``serving/rounds.py`` makes the calls.
"""
