"""The processes that training shares its work among."""

import signal
from typing import Any

from joblib import Parallel


def workers(jobs: int = -1, **settings: Any) -> Any:
    """On every core, or on joblib's chosen back end. Ctrl-C is left to this process.

    joblib keeps its processes, which are slow to start, only while every caller gives the same initializer.
    """
    return Parallel(jobs, batch_size=1, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN), **settings)
