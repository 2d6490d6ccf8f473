"""Describes what a model expects of a stream."""

import msgspec

from edge_ml.model import Contract
from edge_ml.model.contract import GAP_PERIODS

LOST_PERIODS = 1.5
"""A longer step between two samples means that one was lost."""
VALUE_BYTES = 4


class Cadence(msgspec.Struct, frozen=True):
    window: int
    hop: int
    size: int
    """A sample takes this many bytes."""
    period: float
    """Samples are this many seconds apart. It is 0 for a model with no rate."""
    gap: float
    """A longer pause, in seconds, breaks a window."""
    whole_messages: bool = False
    """Says whether each message is windowed by itself."""
    partial: bool = False
    """Says whether several messages may make one sample."""
    hold: float = 0.0
    """A reading holds for up to this many seconds. It is 0 unless the devices report on change."""

    @staticmethod
    def of(contract: Contract, whole_messages: bool = False, partial: bool = False) -> "Cadence":
        period = 1 / contract.rate_hz if contract.rate_hz else 0.0
        gap = contract.gap_seconds or GAP_PERIODS * period
        size = VALUE_BYTES * len(contract.channels)
        hold = contract.hold_seconds or 0.0
        return Cadence(contract.window, contract.hop, size, period, gap, whole_messages, partial or hold > 0, hold)

    @property
    def spans_messages(self) -> bool:
        """Says whether a window may hold samples of several messages."""
        return self.window > 1 and not self.whole_messages

    def coarse(self, count: int) -> bool:
        """Returns whether the device's clock ticks more slowly than it sends messages of `count` samples."""
        return self.gap > 2 * GAP_PERIODS * self.period * count
