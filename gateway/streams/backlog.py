"""Finds the hole that the listener's absence has left, where messages have neither a time nor a number.

Messages may be missing in two places. Those with QoS 0 were never queued, so the hole is before the first that comes.
A broker whose queue is full drops the newest, so that hole is between its backlog and the live messages.
"""

from collections.abc import Iterator

import msgspec

from edge_ml.model.contract import RATE_TOLERANCE
from gateway.streams.cadence import Cadence
from gateway.streams.delivery import Delivery
from gateway.streams.holes import HOLD_BYTES, HOLD_SECONDS

LONG_BACKLOG = 256
"""A backlog of this many messages, from all devices, may have filled the broker's queue."""
CONNECTING_SECONDS = 0.1
"""The broker may have queued live messages this long before the listener knew that it was connected."""
MAX_SETTLING_SECONDS = 4
MAX_TAIL_MESSAGES = 4096


def seconds_of(size: int, cadence: Cadence) -> float:
    """Returns how long the samples in this many bytes last."""
    return size * (cadence.period / cadence.size)


class Backlog(msgspec.Struct, array_like=True, gc=False):
    """Follows what a device has sent since the listener came back. The journal stores its fields in this order."""

    lag: float
    """This many seconds have passed since before the absence, less those that its samples account for."""
    messages: int = 0
    tail: list[Delivery] = []
    """Any of these last messages may be the first after those that the broker dropped."""
    tail_bytes: int = 0
    surged: float = 0.0
    """At this Unix time, messages last came faster than the device makes them."""

    def note(self, delivery: Delivery, silence: float, cadence: Cadence) -> None:
        """Counts a message that came `silence` seconds after the device's last one."""
        self.lag += silence - seconds_of(delivery.size, cadence)
        self.messages += 1

    def is_long(self, devices: int) -> bool:
        """Returns whether the broker's queue may have been full, if this many devices share it."""
        return self.messages * devices >= LONG_BACKLOG

    def is_whole(self, last: Delivery, connected: float, devices: int, cadence: Cadence) -> bool:
        """Returns whether the broker has dropped nothing. The listener has been back for `connected` seconds."""
        has_caught_up = self.lag <= cadence.gap + seconds_of(last.size, cadence)
        return has_caught_up or (connected > HOLD_SECONDS and not self.is_long(devices))

    def hold(self, delivery: Delivery, connected: float, cadence: Cadence) -> Iterator[Delivery]:
        """Adds a message to the tail, and yields those that are now known to be from the broker's queue."""
        self.tail.append(delivery)
        self.tail_bytes += delivery.size
        self.surged = self.surged or delivery.arrived
        may_be_live = (1 + RATE_TOLERANCE) * connected + CONNECTING_SECONDS + seconds_of(delivery.size, cadence)
        while self.tail:
            surges = seconds_of(self.tail_bytes, cadence) > may_be_live
            if not (surges or self.tail_bytes > HOLD_BYTES or len(self.tail) > MAX_TAIL_MESSAGES):
                break
            if surges:
                self.surged = delivery.arrived
            self.tail_bytes -= self.tail[0].size
            yield self.tail.pop(0)

    def due(self, last: Delivery, cadence: Cadence) -> float:
        """Returns the Unix time at which the tail has waited long enough."""
        return self.surged + HOLD_SECONDS + min(seconds_of(last.size, cadence), MAX_SETTLING_SECONDS)

    def went_live(self, cadence: Cadence) -> bool:
        """Returns whether live messages have followed the broker's queue, so that the hole is somewhere in the tail."""
        last = self.tail[-1]
        return last.arrived - self.surged > max(CONNECTING_SECONDS, last.size / cadence.size * cadence.period / 2)
