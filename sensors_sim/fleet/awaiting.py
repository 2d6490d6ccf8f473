"""Waits for a gateway's last results."""

import time
from collections.abc import Callable

LOOK_SECONDS = 0.02


def await_results(count: Callable[[], int], are_complete: Callable[[], bool], quiet_seconds: float) -> None:
    """Returns once the results are complete, or their count has not risen for `quiet_seconds`.

    Only its own sleeps count as quiet, since results may lie unread for as long as this process is held up.
    """
    seen = -1
    quiet = 0.0
    while quiet < quiet_seconds:
        if (now := count()) > seen:
            if are_complete():
                return
            seen = now
            quiet = 0.0
        time.sleep(LOOK_SECONDS)
        quiet += LOOK_SECONDS
