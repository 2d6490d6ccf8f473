"""Decides when messages that gave no result must be committed and acknowledged. Fewer commits spare an SD card.

A broker sends only so many messages before it waits for acknowledgements: its in-flight window. It does not state that
number. So a silence is taken for a full window of that size, and the usual size is tried again a little later.
"""

import math

USUAL_WINDOW = 20
"""This is mosquitto's default max_inflight_messages."""
HOLD_SECONDS = 1.0
"""No message stays uncommitted for longer."""
HOLD_BYTES = 2**15
SILENCE_SECONDS = 0.25
FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 30.0
SMALL_BATCH_SECONDS = 0.2
"""Batches of a size count as full for this long, once waiting for larger ones was in vain."""


class Pacing:
    """Serves one connection. Times are those of time.monotonic()."""

    def __init__(self) -> None:
        self.mids: list[int] = []
        """The messages with these packet ids were taken, but not acknowledged."""
        self.held_bytes = 0
        self.held_since = math.inf
        self.silent_since = math.inf
        """The last of `mids` came at this time."""
        self.silence = 0.0
        """This adds up the silences that a commit cut short, since a message last joined others in `mids`."""
        self.window = USUAL_WINDOW
        self.stalled_with = USUAL_WINDOW
        """There were this many `mids` at the last silence."""
        self.retry_at = math.inf
        self.retry_seconds = FIRST_RETRY_SECONDS
        self.small_batch = 0
        self.small_until = 0.0

    def hold(self, mids: list[int], size: int, now: float) -> None:
        """Notes a batch of `size` bytes. `mids` leaves out its messages of QoS 0, which no window holds back."""
        self.held_bytes += size
        self.held_since = min(self.held_since, now)
        if mids:
            if self.mids:
                self.silence = 0.0
            self.mids += mids
            self.silent_since = now

    @property
    def due(self) -> float:
        """What is held must be committed by this time, which is infinite if nothing is held."""
        if len(self.mids) >= self.window or self.held_bytes >= HOLD_BYTES:
            return 0.0
        return min(self.held_since + HOLD_SECONDS, self.silent_since + SILENCE_SECONDS - self.silence)

    def release(self, now: float) -> list[int]:
        """Returns the packet ids to acknowledge, once their messages are committed."""
        mids = self.mids
        if mids:
            self.learn(len(mids), now)
        self.mids = []
        self.held_bytes = 0
        self.held_since = self.silent_since = math.inf
        return mids

    def learn(self, count: int, now: float) -> None:
        if now >= self.silent_since + SILENCE_SECONDS - self.silence:
            self.silence = 0.0
            self.window = self.stalled_with = count
            self.retry_at = now + self.retry_seconds
            self.retry_seconds = min(2 * self.retry_seconds, LONGEST_RETRY_SECONDS)
            return
        self.silence += now - self.silent_since
        if count > self.stalled_with:
            self.retry_seconds = FIRST_RETRY_SECONDS
        if now >= self.retry_at or count >= USUAL_WINDOW:
            self.window = USUAL_WINDOW

    def full_batch(self, now: float) -> int:
        """Returns the number of new messages beyond which it is no use to wait for more."""
        room = self.window - len(self.mids)
        return min(room, self.small_batch) if now < self.small_until else room

    def waited_in_vain(self, count: int, now: float) -> None:
        """Notes that a batch stopped growing. The same size twice in a row may be the broker's window."""
        if count == self.small_batch:
            self.small_until = now + SMALL_BATCH_SECONDS
        self.small_batch = count
