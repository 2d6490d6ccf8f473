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
    state_bytes: int = 0
    """The model carries this much from one window of a device to the next."""

    @staticmethod
    def of(contract: Contract, whole_messages: bool = False, partial: bool = False, state_bytes: int = 0) -> "Cadence":
        period = 1 / contract.rate_hz if contract.rate_hz else 0.0
        gap = contract.gap_seconds or GAP_PERIODS * period
        size = VALUE_BYTES * len(contract.channels)
        hold = contract.hold_seconds or 0.0
        partial = partial or hold > 0
        return Cadence(contract.window, contract.hop, size, period, gap, whole_messages, partial, hold, state_bytes)

    @property
    def stream_bytes(self) -> int:
        """A device's samples and its model's state take up to this much."""
        return self.window * self.size + self.state_bytes

    @property
    def spans_samples(self) -> bool:
        """Says whether an answer depends on several samples, which must then be in order and have no gap."""
        return self.window > 1 or self.state_bytes > 0

    @property
    def spans_messages(self) -> bool:
        """Says whether an answer may depend on the samples of several messages."""
        return self.spans_samples and not self.whole_messages

    def coarse(self, count: int) -> bool:
        """Returns whether the device's clock ticks more slowly than it sends messages of `count` samples."""
        return self.gap > 2 * GAP_PERIODS * self.period * count
