"""Keeps what a device that reports on change has said last, and which ticks have been sampled from it."""

import math
from bisect import insort
from operator import attrgetter

import msgspec

from edge_ml.time.holding import first_tick, ticks_held

LATENESS_SECONDS = 2.0
"""A tick waits this long for a reading with the device's own time. Many clocks give only whole seconds."""
UNSTARTED = -(2**62)


class Change(msgspec.Struct, array_like=True, gc=False):
    """Holds one reading. The journal stores its fields in this order."""

    t: float
    values: list[float]
    """A channel is NaN if the reading says nothing of it, and infinite if it says that there is no value."""


class HeldValues(msgspec.Struct, array_like=True, gc=False):
    """Times are the device's own, unless they are called Unix times. The journal stores the fields in this order."""

    values: list[float]
    """These hold at `tick`, and mean the same as in a `Change`."""
    times: list[float]
    """Each channel's newest reading has this time, even if it still waits."""
    rate: float
    checked: float
    """Up to this Unix time, it has been made sure that no reading was missed."""
    tick: int = UNSTARTED
    """This is the first tick that has been neither sampled nor passed over."""
    read_at: float = -math.inf
    """The last reading that went into `values` has this time."""
    waiting: list[Change] = []
    """These readings wait, in order of time, for any that they have overtaken."""
    offset: float = 0.0
    """The device's clock is this many seconds behind Unix time, to judge by its newest reading."""
    is_timed: bool = False
    """Says whether the device has sent a time of its own."""
    is_queued: bool = False
    """Says whether the broker keeps the device's messages while the gateway is away."""
    due: float = math.inf
    """At this Unix time the next window may be full, even if no more readings come."""

    @staticmethod
    def unknown(channels: int, rate: float, now: float) -> "HeldValues":
        return HeldValues([math.nan] * channels, [-math.inf] * channels, rate, now)

    @property
    def newest(self) -> float:
        return max(self.times)

    @property
    def lateness(self) -> float:
        return LATENESS_SECONDS if self.is_timed else 0.0

    @property
    def is_whole(self) -> bool:
        """Says whether every channel has a value."""
        return all(map(math.isfinite, self.values))

    @property
    def sampled_until(self) -> float:
        """The last tick that was sampled or passed over lay at this Unix time."""
        return (self.tick - 1) / self.rate + self.offset

    def tick_at(self, t: float) -> int:
        return int(first_tick(t, self.rate))

    def end_of_hold(self, following: float, hold_seconds: float) -> int:
        """Returns the first tick at which the values no longer hold, if the next reading comes at `following`."""
        if self.read_at == -math.inf:
            return UNSTARTED
        return self.tick_at(self.read_at) + int(ticks_held(self.read_at, following, self.rate, hold_seconds))

    def seconds_back(self, change: Change) -> float:
        """Returns how much older a reading is than the newest of the same channels."""
        own = (t for t, value in zip(self.times, change.values, strict=True) if not math.isnan(value))
        return max(own, default=-math.inf) - change.t

    def set_clock(self, t: float, arrived: float, has_waited: bool) -> None:
        """Learns the device's clock from a stamp. One that `has_waited` at the broker cannot show it to be slower."""
        if t > self.newest or not self.is_timed:
            is_known = self.is_timed and self.newest > -math.inf
            self.offset = min(self.offset, arrived - t) if has_waited and is_known else arrived - t
        self.is_timed = True

    def add(self, change: Change) -> None:
        """Lets a reading wait for its turn. It says nothing of a channel whose newer value is already in use."""
        for at, value in enumerate(change.values):
            if change.t < min(self.times[at], self.read_at):
                change.values[at] = math.nan
            elif not math.isnan(value):
                self.times[at] = max(self.times[at], change.t)
        insort(self.waiting, change, key=attrgetter("t"))

    def use_next(self) -> None:
        """Puts the first reading that waits into the values."""
        change = self.waiting.pop(0)
        self.values = [old if math.isnan(new) else new for old, new in zip(self.values, change.values, strict=True)]
        self.read_at = max(self.read_at, change.t)

    def fill(self, values: list[float]) -> None:
        """Gives a value to each channel of which nothing is known. The hold gets no longer by that."""
        self.values = [new if math.isnan(old) else old for old, new in zip(self.values, values, strict=True)]

    def pass_to(self, tick: int) -> bool:
        """Moves on to a tick, and returns whether that is a step forward."""
        is_ahead = tick > self.tick
        self.tick = max(self.tick, tick)
        return is_ahead

    def forget_values(self) -> None:
        self.values = [math.nan] * len(self.values)

    def forget_time(self) -> None:
        """Takes the next reading as the first of its clock. No reading may be waiting."""
        self.times = [-math.inf] * len(self.times)
        self.read_at = -math.inf
        self.tick = UNSTARTED

    def change_rate(self, rate: float) -> None:
        seconds = self.tick / self.rate
        self.rate = rate
        if self.tick != UNSTARTED:
            self.tick = self.tick_at(seconds)

    def note_message(self, is_queued: bool) -> None:
        self.is_queued = is_queued

    def note_check(self, now: float) -> None:
        self.checked = now

    def wake_at(self, due: float) -> None:
        self.due = due
