"""Gathers full windows, and hands them to the model a part at a time, so that the gateway can serve between parts."""

import math
import time
from collections.abc import Callable, Iterable

from gateway.streams.stream import DeviceStream
from gateway.streams.windows import FullWindow

BATCH_BYTES = 2**18
"""The model is run once the waiting windows reach this size, even in the middle of a message."""
PART_SECONDS = 0.02
OVERHEAD_FACTOR = 4
"""An engine may be slow to start on any number of windows. A call then lasts this many times its shortest."""
LONGEST_PART_SECONDS = 1.0
PART_STATE_BYTES = 2**22
"""Each window of a part may need its own copy of a model's state. Together they take at most this much."""

QueuedWindow = tuple[str, DeviceStream, FullWindow]
"""A window comes with its device's name and stream."""


class PartSize:
    """Learns how many windows a model answers in PART_SECONDS. It follows the clock, so no result may depend on it."""

    def __init__(self) -> None:
        self.windows = 1
        self.shortest = math.inf

    def note(self, windows: int, seconds: float) -> None:
        self.shortest = min(self.shortest, seconds)
        wanted = min(max(PART_SECONDS, OVERHEAD_FACTOR * self.shortest), LONGEST_PART_SECONDS)
        self.windows = max(1, int(windows * wanted / max(seconds, 1e-6)))


class WindowQueue:
    def __init__(self, answer: Callable[[list[QueuedWindow]], None]) -> None:
        self.answer = answer
        self.between_parts: Callable[[], None] = lambda: None
        """The queue calls this after each part. It must leave the streams as they are."""
        self.waiting: list[QueuedWindow] = []
        self.part_size = PartSize()
        self.most_windows = PART_STATE_BYTES

    def change_model(self, state_bytes: int) -> None:
        self.part_size = PartSize()
        self.most_windows = 1 + PART_STATE_BYTES // max(state_bytes, 1)

    def add(self, device: str, stream: DeviceStream, windows: Iterable[FullWindow]) -> None:
        for window in windows:
            self.waiting.append((device, stream, window))
            if len(self.waiting) * len(window.values) > BATCH_BYTES:
                self.drain()

    def drain(self) -> None:
        """Hands all the waiting windows to the model."""
        waiting = self.waiting
        self.waiting = []
        while part := waiting[: min(self.part_size.windows, self.most_windows)]:
            del waiting[: len(part)]
            began = time.perf_counter()
            self.answer(part)
            self.part_size.note(len(part), time.perf_counter() - began)
            self.between_parts()
