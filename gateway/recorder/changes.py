"""Writes down the readings of a device that reports on change. Its silences are no gaps, so they part no recording."""

from collections.abc import Iterator

import numpy as np

from gateway.recorder.tracks import Piece, Rows
from gateway.streams.delivery import Delivery


class ChangeTrack:
    """Takes the place of a `Track`. Each row has every channel's last value, so rows begin once all have one."""

    def __init__(self, channels: int, period: float) -> None:
        self.period = period
        """The samples of a block are this many seconds apart, unless it says otherwise."""
        self.values = np.full(channels, np.nan, np.float32)
        self.offset = 0.0
        """The device's clock is this many seconds behind Unix time, for a message that has no time."""
        self.recording = 1

    def add(self, delivery: Delivery) -> Iterator[Rows]:
        for row in delivery.rows:
            if row.t is not None:
                self.offset = delivery.arrived - row.t
            t = delivery.arrived - row.ago - self.offset if row.t is None else row.t
            block = np.frombuffer(row.values, np.float32).reshape(-1, len(self.values))
            block = np.where(np.isnan(block), self.values, block)
            self.values = block[-1]
            if not np.isnan(block).any():
                period = row.period or self.period
                piece = Piece(t, block, delivery.label, delivery.arrived, period, row.t is not None, self.recording)
                yield t + period * np.arange(len(block)), piece

    def release(self, now: float) -> Iterator[Rows]:
        """Yields nothing, as no reading waits."""
        return iter(())

    def end_recording(self) -> Iterator[Rows]:
        """Forgets the values, which may change unseen. What comes next is another recording."""
        self.values = np.full_like(self.values, np.nan)
        self.recording += 1
        return iter(())
