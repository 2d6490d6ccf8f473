"""Keeps the batches that have arrived and that the routes have not taken yet, oldest first.

While the models keep up, a batch is here only for a moment. Otherwise it is stored in the journal and acknowledged, so
that it does not wait in the broker's short queue.
"""

from collections import deque

import msgspec

from gateway.mqtt.packets import MessageFields
from gateway.storage.journal import Journal, encode

MAX_WORK_SECONDS = 30
MAX_BYTES = 2**26
"""Once more than either of these waits, no more is stored until all of it is done."""
LEAST_MEASURED_SECONDS = 0.5
MEASURED_SECONDS = 4
"""The pace is measured over the last work, of between about these two lengths."""


class Arrival(msgspec.Struct, array_like=True, gc=False):
    """The journal stores this as an array, so the order of its fields is part of its format."""

    arrived: float
    listening: float
    lossy_until: float
    messages: list[MessageFields]
    lag: float = 0.0
    lost_until: float = 0.0
    stalled_until: float = 0.0
    """All fields but the messages mean the same as in a `Batch`."""


class Waiting:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.unstored: deque[Arrival] = deque()
        """These batches are not stored yet, and come after those that are."""
        self.sizes = deque(journal.waiting_sizes())
        """Holds the bytes that each stored batch takes."""
        self.bytes = sum(self.sizes)
        self.oldest = self.read_oldest()
        """This is the first of the stored batches. Any thread may read it."""
        self.is_full = False
        self.worked_seconds = 0.0
        self.worked_bytes = 0.0

    def read_oldest(self) -> Arrival | None:
        with self.journal.explaining():
            return msgspec.msgpack.decode(self.journal.oldest_waiting(), type=Arrival) if self.sizes else None

    @property
    def first(self) -> Arrival:
        return self.oldest or self.unstored[0]

    def store(self, seconds_so_far: float) -> None:
        """Stores those that are not stored yet. The first has taken this long so far."""
        while self.unstored:
            arrival = self.unstored.popleft()
            row = encode(arrival)
            self.journal.add_waiting(row)
            self.oldest = self.oldest or arrival
            self.sizes.append(len(row))
            self.bytes += len(row)
        self.is_full |= self.bytes > MAX_BYTES or self.work_ahead(seconds_so_far) > MAX_WORK_SECONDS

    def work_ahead(self, seconds_so_far: float) -> float:
        """Estimates the seconds that the stored batches after the first will take; 0 until the pace is known."""
        seconds = self.worked_seconds + seconds_so_far
        if not self.sizes or seconds < LEAST_MEASURED_SECONDS:
            return 0.0
        return (self.bytes - self.sizes[0]) * seconds / (self.worked_bytes + self.sizes[0])

    def remove_first(self, seconds: float = 0.0) -> None:
        """Removes a batch that took this long."""
        if not self.oldest:
            self.unstored.popleft()
            return
        self.journal.drop_oldest_waiting()
        size = self.sizes.popleft()
        self.bytes -= size
        self.oldest = self.read_oldest()
        self.is_full &= bool(self.sizes)
        if self.worked_seconds > MEASURED_SECONDS:
            self.worked_seconds /= 2
            self.worked_bytes /= 2
        self.worked_seconds += seconds
        self.worked_bytes += size
