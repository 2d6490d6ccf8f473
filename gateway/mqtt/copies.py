"""Takes a message once, where a broker sends a copy for each filter that it matches."""

import zlib
from functools import lru_cache
from typing import NamedTuple

from paho.mqtt.client import topic_matches_sub

from gateway.mqtt import topics

MAX_TOPICS = 2**12
COPY_SECONDS = 1.0
"""If the broker is not known to send copies, an equal message that comes later than this is a new one."""


class Expected(NamedTuple):
    fingerprint: int
    copies: int
    since: float


class Copies:
    """A message's copies are the next messages on its topic. Counting them keeps equal messages that are no copies."""

    def __init__(self, filters: list[str]) -> None:
        self.overlapping = [a for a in filters if any(a != b and topics.union(a, b) for b in filters)]
        self.are_sent: bool | None = None
        """Says whether the broker sends copies, or is None if that is not known."""
        self.expected: dict[str, Expected] = {}
        self.matches = lru_cache(MAX_TOPICS)(self.count_matches)

    @property
    def may_come(self) -> bool:
        return bool(self.overlapping) and self.are_sent is not False

    def count_matches(self, topic: str) -> int:
        return sum(topic_matches_sub(each, topic) for each in self.overlapping)

    def is_copy(self, topic: str, payload: bytes, now: float) -> bool:
        matches = self.matches(topic)
        if matches < 2:
            return False
        fingerprint = zlib.crc32(payload)
        expected = self.expected.pop(topic, None)
        if expected and expected.fingerprint == fingerprint and (self.are_sent or now < expected.since + COPY_SECONDS):
            if expected.copies > 1:
                self.expected[topic] = Expected(fingerprint, expected.copies - 1, now)
            return True
        if len(self.expected) >= MAX_TOPICS:
            del self.expected[next(iter(self.expected))]
        self.expected[topic] = Expected(fingerprint, matches - 1, now)
        return False
