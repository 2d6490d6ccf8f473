"""Estimates the gateway's queue at the broker, which drops messages in silence once that is full.

A broker answers a ping after all that it can send. So if less than a full in-flight window of messages comes before the
answer, the queue was empty. It cannot overflow until as many more have come as it holds.
"""

import math
from typing import NamedTuple

PING_MESSAGES = 250
"""A ping is sent after this many messages."""
PING_SECONDS = 0.02
"""While the queue is not empty, pings are at least this far apart."""
BURST_SECONDS = 0.5
"""A queue that is worked off within this time counts as a burst, and not as a gateway that is behind."""


class Ping(NamedTuple):
    sent_at: float
    messages: int
    """This many messages had come when the ping was sent, and `with_ids` of them had QoS 1."""
    with_ids: int


class BrokerQueue:
    """Serves one connection. Times are those of time.monotonic()."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.messages = 0
        self.with_ids = 0
        """This many of the messages had QoS 1."""
        self.widest = 1
        """At most this many have been in flight at once, which stands for the broker's window."""
        self.empty_after = 0
        """This many messages had come when the queue was last known to be empty."""
        self.since = math.inf
        """Messages may have been waiting since this time."""
        self.last_at = 0.0
        """The last message was read at this time."""
        self.is_backed_up = False
        """Says whether the last ping found messages in the queue."""
        self.ping: Ping | None = None
        self.pinged_at = -math.inf

    def note(self, messages: int, with_ids: int, in_flight: int, listened_at: float, now: float) -> None:
        """Notes a batch. Before it, the gateway last took messages at `listened_at`."""
        self.messages += messages
        self.with_ids += with_ids
        self.widest = max(self.widest, in_flight)
        self.last_at = now
        if now - listened_at > BURST_SECONDS:
            self.since = min(self.since, listened_at)

    def ping_is_due(self, now: float) -> bool:
        is_unknown = self.since < math.inf or self.messages - self.empty_after > PING_MESSAGES
        return is_unknown and not self.ping and now > self.pinged_at + PING_SECONDS

    def pinged(self, now: float) -> None:
        """Notes that a ping was sent. Every message that has come must have been acknowledged before it."""
        self.ping = Ping(now, self.messages, self.with_ids)
        self.pinged_at = now
        self.since = min(self.since, now)

    def answered(self, messages: int, with_ids: int) -> None:
        """Takes the answer to a ping. These messages came before it, and have not been noted yet."""
        ping = self.ping
        self.ping = None
        if not ping:
            return
        self.is_backed_up = self.with_ids + with_ids - ping.with_ids >= self.widest
        if not self.is_backed_up:
            self.empty_after = ping.messages
            self.since = ping.sent_at if self.messages + messages - ping.messages > PING_MESSAGES else math.inf

    @property
    def seconds(self) -> float:
        """The last message may have waited up to this long."""
        return max(0.0, self.last_at - self.since)

    def may_have_overflowed(self, unnoted: int = 0) -> bool:
        return self.messages + unnoted - self.empty_after > self.capacity
