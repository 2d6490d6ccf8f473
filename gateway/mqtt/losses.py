"""Notices when the broker has lost messages of QoS 1, for devices whose own messages cannot show a hole.

mosquitto gives a message its packet id before it finds the queue full, so the ids skip what it has dropped. Other
brokers may skip ids for no such reason, so a skip counts only when the queue may have been full.
"""

from itertools import pairwise

from gateway.mqtt.broker_queue import BrokerQueue

LAST_PACKET_ID = 2**16 - 1
PAUSE_SECONDS = 1
"""A pause of this length ends the backlog that waited for a new connection."""


class LossWatch:
    """Serves one connection. Times are Unix times."""

    def __init__(self, queue: BrokerQueue) -> None:
        self.queue = queue
        self.last_ids: list[int] = []
        """This holds the last packet id, once there is one."""
        self.was_full = False
        """Says whether the queue may have been full when that id came."""
        self.backlog_at: float | None = 0.0
        """The last of the backlog came at this time. It is None once the backlog has ended."""

    def shows_loss(self, ids: list[int], arrived: float, listening: float, was_resumed: bool) -> bool:
        """Takes the packet ids of a batch that the queue has noted, and returns whether messages were dropped.

        Only a session that was resumed has a backlog. In a new one, the first messages are live, however many they are.
        """
        was_full = was_resumed and self.backlog_ends_full(len(ids), arrived, listening)
        return was_full | (bool(ids) and self.skips(ids))

    def skips(self, ids: list[int]) -> bool:
        is_full = self.queue.may_have_overflowed(unnoted=1)
        steps = pairwise(self.last_ids + ids) if is_full or self.was_full else ()
        self.was_full = is_full
        self.last_ids = ids[-1:]
        return any(later != earlier % LAST_PACKET_ID + 1 for earlier, later in steps)

    def backlog_ends_full(self, count: int, arrived: float, listening: float) -> bool:
        """Returns whether the backlog has just ended at the queue's size. No later id need come to show a skip."""
        if self.backlog_at is None:
            return False
        if arrived < max(self.backlog_at, listening) + PAUSE_SECONDS:
            self.backlog_at = arrived if count else self.backlog_at
            return False
        self.backlog_at = None
        return 0 <= self.queue.with_ids - count - self.queue.capacity <= self.queue.widest
