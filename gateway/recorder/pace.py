"""Estimates the rate of a device, as far as its messages show it. The recorder has no model to tell it."""

from itertools import pairwise

from edge_ml.model.contract import GAP_PERIODS
from edge_ml.time.ordering import REORDERING
from gateway.streams.coarse_clock import MAX_TICK_SECONDS

REMEMBERED_STAMPS = 32
LONG_STEP = 0.9
"""This quantile of recent steps is the period of single samples, which often come in bursts."""
SHORT_STEP = 0.25
"""This quantile is the period within a block, as pauses between blocks lengthen many steps."""
ROOM = 0.75
"""A message that was overtaken has at least this share of its length to itself."""


def quantile(values: list[float], share: float) -> float:
    return sorted(values)[int(share * (len(values) - 1))]


class DevicePace:
    def __init__(self) -> None:
        self.stamps: dict[float, tuple[int, bytes]] = {}
        """Maps each recent time to the number of samples that had it, and the fingerprint of their last message."""
        self.most_stamps = 0
        """After a reboot the period stands, until there are as many stamps again."""
        self.coarse = False
        """Says whether the device's clock ticks more slowly than it sends."""
        self.period = 0.0
        """Samples are this many seconds apart. It is 0 until that is known."""
        self.tick = 0.0
        """Stamps are this far apart. It is 0 until that is known."""

    @property
    def is_settled(self) -> bool:
        return len(self.stamps) > REORDERING

    def gap(self, period: float, scale: float) -> float:
        """Returns the pause beyond which a new recording begins. The stamps count `scale` ticks in a second."""
        tick = self.tick / scale or MAX_TICK_SECONDS
        return GAP_PERIODS * (max(period, tick) if self.coarse else period)

    def note(self, t: float, count: int, fingerprint: bytes, timed: bool) -> None:
        """Takes a message's time, which unless it is `timed` is that of its arrival."""
        earlier, last_fingerprint = self.stamps.get(t, (0, b""))
        if fingerprint == last_fingerprint:
            return
        if earlier and t == next(reversed(self.stamps)):
            self.coarse = self.coarse or timed
        elif earlier or self.was_set_back(t, count):
            self.stamps.clear()
            earlier = 0
        self.stamps[t] = earlier + count, fingerprint
        if len(self.stamps) > REMEMBERED_STAMPS:
            del self.stamps[next(iter(self.stamps))]
        self.most_stamps = max(self.most_stamps, len(self.stamps))
        has_enough = len(self.stamps) >= max(2, min(self.most_stamps, REORDERING))
        if has_enough and not earlier:
            self.measure(SHORT_STEP if count > 1 else LONG_STEP)

    def was_set_back(self, t: float, count: int) -> bool:
        """Returns whether a time lies among the earlier ones where no message was missing, or far before them."""
        later = sum(stamp > t for stamp in self.stamps)
        if not later:
            return False
        return later > REORDERING or min(abs(stamp - t) for stamp in self.stamps) < ROOM * count * self.period

    def measure(self, share: float) -> None:
        ticks = [(end - start, count) for (start, (count, _)), (end, _) in pairwise(sorted(self.stamps.items()))]
        self.period = quantile([seconds / count for seconds, count in ticks], share)
        self.tick = quantile([seconds for seconds, _ in ticks], share)
