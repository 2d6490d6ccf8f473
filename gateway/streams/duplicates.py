"""Remembers a device's last messages, to tell one that comes again from a new one."""

import msgspec

from edge_ml.time.ordering import REMEMBERED
from gateway.streams.cadence import Cadence
from gateway.streams.clock import DeviceClock
from gateway.streams.delivery import Delivery

REMEMBERED_BYTES = REMEMBERED * 4
"""A message's fingerprint takes 4 bytes."""
MAX_RECENT_BYTES = 2 * REMEMBERED_BYTES


class RecentMessages(msgspec.Struct, gc=False):
    heard: float = 0.0
    """The last new message arrived at this Unix time."""
    fingerprints: bytearray = msgspec.field(default_factory=bytearray)
    stuck: tuple[float | None, int | None] | None = None
    """Different messages have shared this time and sequence number, so a message with them is never a duplicate."""

    def is_new(self, delivery: Delivery, clock: DeviceClock, has_hole: bool, cadence: Cadence) -> bool:
        """Returns False for a duplicate: a message that equals a recent one, and whose time or number is out of order.

        Equal messages are kept if they have neither, or if the device's clock ticks more slowly than it sends.
        `has_hole` says that messages are held back, so that a time past the clock's may be an old one too.
        """
        first = delivery.rows[0]
        t, seq = first.t, first.seq
        may_be_old = t is not None and (t <= clock.began or has_hole)
        old_time = may_be_old and not cadence.coarse(len(first.values) // cadence.size)
        out_of_sequence = seq is not None and seq - 1 != clock.seq
        if (old_time or out_of_sequence) and (t, seq) != self.stuck:
            if delivery.fingerprint in self.fingerprints:
                return False
            if seq == clock.seq and t in (None, clock.began):
                self.stuck = t, seq
        return True

    def note(self, fingerprint: bytes, arrived: float) -> None:
        self.heard = arrived
        self.fingerprints += fingerprint
        if len(self.fingerprints) > MAX_RECENT_BYTES:
            del self.fingerprints[:REMEMBERED_BYTES]

    def hear(self, arrived: float) -> None:
        """Notes the arrival of a message that cannot be compared with the others yet."""
        self.heard = arrived
