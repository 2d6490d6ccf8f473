"""Every device that has sent anything to a route, and why it gets no results, if it does not."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Runner

MAX_STRANGERS = 1000


class Entry(msgspec.Struct, gc=False):
    cause: str = ""
    detail: str = ""
    faulted: float = 0.0
    answered: float = 0.0


class Roster:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.entries: dict[str, Entry] = {}

    def fault(self, device: str, cause: str, detail: str, at: float, has_stream: bool) -> None:
        """Notes why a device's message or window gave no result."""
        if has_stream or len(self.entries) < MAX_STRANGERS:
            self.entries[device] = Entry(cause, detail, at)

    def judge(
        self, runner: Runner, devices: list[str], windows: NDArray[np.float32], answers: Sequence[dict[str, Any] | None]
    ) -> set[int]:
        """Notes a batch of answers. Returns the indices of the windows that lie outside the model's ranges."""
        return {at for at, answer in enumerate(answers) if answer and answer["confidence"] == 0}
