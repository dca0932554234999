"""The process-wide settings that talking to MLflow needs, held for only as long as that lasts.

A program that calls ``duelbench.run`` keeps its own logging, and its own settings for MLflow.
"""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator

RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
#: Each applies unless the user has set it. Retries span 30 s, where MLflow's span four minutes.
_VARIABLES = {
    RETRIES: "5",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0.2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # Otherwise the lock file of the current project would replace a model's requirements.
    "MLFLOW_UV_AUTO_DETECT": "false",
}
#: MLflow narrates its migrations through these, and urllib3 its retries.
_TALKATIVE_LOGGERS = ("mlflow", "alembic", "sqlalchemy", "urllib3")
#: Importing MLflow replaces the handlers and levels of these, which other libraries own.
_LOGGERS_SET_BY_THE_IMPORT = ("sqlalchemy.engine", "alembic", "huey")

_lock = threading.Lock()
_open_blocks = 0  # of ``quietly``, in all threads
_undo = contextlib.ExitStack()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Set MLflow's variables, and silence its loggers, for as long as the block lasts.

    Threads share the settings: the first to come makes them, and the last to go undoes them.
    """
    global _open_blocks
    with _lock:
        if not _open_blocks:
            _make_settings()
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _undo.close()


def _make_settings() -> None:
    for name in _VARIABLES.keys() - os.environ.keys():
        os.environ[name] = _VARIABLES[name]
        _undo.callback(os.environ.pop, name, None)
    for logger in map(logging.getLogger, _TALKATIVE_LOGGERS):
        _undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL + 1)


@contextlib.contextmanager
def keeping_other_loggers() -> Iterator[None]:
    """Undo what importing MLflow does to the loggers that are not its own."""
    with contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, _LOGGERS_SET_BY_THE_IMPORT):
            undo.callback(logger.setLevel, logger.level)
            undo.callback(setattr, logger, "handlers", logger.handlers)
            undo.callback(setattr, logger, "propagate", logger.propagate)
        yield
