"""Holds a device's messages back, briefly, until it is known in which order they belong and what is missing."""

import math
from bisect import insort
from collections.abc import Iterator

import msgspec

from gateway.streams import holes
from gateway.streams.backlog import Backlog
from gateway.streams.cadence import Cadence
from gateway.streams.clock import HABIT, DeviceClock
from gateway.streams.delivery import Delivery

MAX_UNIT_SECONDS = 4
"""A first block waits for the second, which shows the unit, for its own length up to this, and for HOLD_SECONDS.

So does a first sample for a window of 1, unless the second is further off than this.
"""


class Reordering(msgspec.Struct, gc=False):
    """Where a method yields messages, the clock must have taken each before the next is asked for."""

    opening: list[Delivery] = []
    """A device's first messages wait here while the unit of their times is not known."""
    early: list[Delivery] = []
    """The messages that came after a hole wait here, in the order of sending, for those that they overtook."""
    backlog: Backlog | None = None
    """After the listener's absence, messages with neither a time nor a number pass through here."""
    due: float = math.inf
    """At this Unix time, the messages that are held back have waited long enough."""

    @property
    def is_holding(self) -> bool:
        return bool(self.opening or self.early or self.backlog)

    def await_unit(self, delivery: Delivery) -> None:
        self.opening.append(delivery)

    def await_second_block(self, listening: float, cadence: Cadence) -> None:
        """Limits the wait for the unit, as a result depends on it."""
        first = self.opening[0]
        lasts = first.size // cadence.size * cadence.period
        self.due = max(first.arrived, listening) + min(lasts, MAX_UNIT_SECONDS) + holes.HOLD_SECONDS

    def end_opening(self) -> list[Delivery]:
        """Returns the messages that waited for the unit."""
        waiting = self.opening
        if waiting:
            self.opening = []
            self.due = math.inf
        return waiting

    def in_order(
        self, delivery: Delivery, clock: DeviceClock, listening: float, cadence: Cadence
    ) -> Iterator[Delivery]:
        """Yields the messages that need not wait, now that this one has come."""
        first = delivery.rows[0]
        may_wait = clock.count and (self.early or clock.breaks_in_a_row <= HABIT)
        if may_wait and holes.follows_hole(clock, first, cadence):
            insort(self.early, delivery, key=lambda each: order_of_sending(clock, each))
        else:
            if self.early and holes.starts_anew(clock, first, cadence):
                yield from self.release(clock, math.inf, listening, cadence)
            yield delivery
        yield from self.release(clock, delivery.arrived, listening, cadence)

    def release(self, clock: DeviceClock, now: float, listening: float, cadence: Cadence) -> Iterator[Delivery]:
        """Yields the early messages that follow the clock's last, and those that have waited long enough by `now`."""
        while self.early:
            first = self.early[0].rows[0]
            if holes.follows_hole(clock, first, cadence) and not holes.was_jitter(clock, self.early, cadence):
                self.due = max(listening, min(each.arrived for each in self.early)) + holes.HOLD_SECONDS
                if now < self.due and not holes.is_too_much(self.early):
                    return
                clock.give_up_hole(first.t)
            yield self.early.pop(0)
        self.due = math.inf

    def begin_backlog(self, lag: float) -> None:
        self.backlog = Backlog(lag)

    def through_backlog(
        self, delivery: Delivery, silence: float, listening: float, devices: int, cadence: Cadence
    ) -> Iterator[Delivery]:
        """Yields the messages that are known to be from the backlog, and all of them once it proves to be whole.

        `silence` is the time since the device's last message, and `devices` the number that share the broker's queue.
        """
        backlog = self.backlog
        assert backlog
        connected = max(0.0, delivery.arrived - listening)
        backlog.note(delivery, silence, cadence)
        if backlog.is_whole(delivery, connected, devices, cadence):
            self.end_backlog()
            yield from (*backlog.tail, delivery)
        elif backlog.is_long(devices):
            yield from backlog.hold(delivery, connected, cadence)
            self.due = backlog.due(delivery, cadence)
        else:
            yield delivery

    def end_backlog(self) -> None:
        self.backlog = None
        self.due = math.inf


def order_of_sending(clock: DeviceClock, delivery: Delivery) -> tuple[int, float]:
    first = delivery.rows[0]
    return holes.numbers_ahead(clock, first.seq), first.t or 0
