"""Starts the processes among which training shares its work."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from joblib import Parallel


def workers(jobs: int = -1, **settings: Any) -> Any:
    """Returns workers on every core, or on joblib's chosen back end. They leave Ctrl-C to this process.

    joblib keeps its processes, which are slow to start, only while every caller gives the same initializer.
    """
    return Parallel(jobs, batch_size=1, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN), **settings)


@contextmanager
def cancelling_quietly() -> Iterator[None]:
    """Keeps joblib from reporting the jobs that Ctrl-C cancels.

    It warns of those that were running. One that it had only just been given ends its manager thread with a KeyError,
    after the workers are gone.
    """
    report = threading.excepthook

    def report_others(failure: threading.ExceptHookArgs) -> None:
        if not (failure.exc_type is KeyError and failure.thread and failure.thread.name == "ExecutorManagerThread"):
            report(failure)

    threading.excepthook = report_others
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\d+ tasks ", module="joblib")
            yield
    finally:
        threading.excepthook = report
