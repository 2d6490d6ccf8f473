"""Takes each message once: deals it to its routes, and commits it with its results."""

import zlib
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from paho.mqtt.client import topic_matches_sub

from edge_ml.engines.runner import Runner
from gateway.mqtt import topics
from gateway.storage.journal import Batch, Journal
from gateway.streams.routes import Result, Route

PACKET_IDS = 2**16
"""A broker may repeat a message for each of them. mosquitto 2.0.11 repeats thousands after a restart."""
SNAPSHOT_BYTES = 2**22
OUTBOX_IN_MEMORY = 1000
MAX_TOPICS = 2**16


class Message(NamedTuple):
    topic: str
    payload: bytes
    mid: int = 0
    """The MQTT packet id, which a redelivery keeps; 0 for QoS 0."""
    dup: bool = False
    retain: bool = False


class Intake:
    def __init__(self, routes: list[Route], journal: Journal) -> None:
        self.routes, self.journal = routes, journal
        self.takers: dict[str, list[tuple[Route, str]]] = {}
        """For each topic seen: the routes that it matches, and the device that it names for each."""
        self.seen = memoryview(bytearray(journal.setting("seen") or b"").ljust(4 * PACKET_IDS, b"\0")).cast("I")
        """A fingerprint of the last message with each packet id."""
        for route in routes:
            route.streams = journal.streams(route.name, route.signature)
        self.replay()
        self.outbox: deque[tuple[int, str, bytes]] = deque()
        """The next results to publish, each with its batch: those up to batch `loaded`. The rest wait on disk."""
        self.loaded = journal.delivered
        self.on_disk = sum(len(results) for _, results in journal.results_after(self.loaded))
        self.refill()
        self.snapshot()
        for route in routes:
            self.follow_settings(route)

    def follow_settings(self, route: Route) -> None:
        """No window mixes two ways to read a message, and on_change holds back nothing that was never published."""
        settings = route.settings
        reading = repr((settings.decoder, settings.channels, settings.columns, settings.scale, settings.byte_order))
        now = {f"reading {route.name}": reading, f"settings {route.name}": repr(settings) + route.signature}
        before = {key: self.journal.setting(key) for key in now}
        if before != now:
            for stream in route.streams.values():
                stream.shown = None
                if before[f"reading {route.name}"] not in (None, reading):
                    stream.restart()
                    stream.held = []
            route.changed.update(route.streams)
            self.snapshot()
            for key, value in now.items():
                self.journal.remember(key, value)

    def replay(self) -> None:
        """Brings the streams up to date. The results, counts and warnings of these messages were given before."""
        for route in self.routes:
            route.muted = True
        for batch in self.journal.since_snapshot():
            messages = ((topic, payload, abs(mid), mid < 0, False) for topic, payload, mid in batch.messages)
            self.deal(messages, batch.arrived, batch.listening)
        for route in self.routes:
            route.muted = False
            route.counts.clear()

    def match(self, topic: str) -> list[tuple[Route, str]]:
        if len(self.takers) >= MAX_TOPICS:
            self.takers.clear()
        routes = [route for route in self.routes if topic_matches_sub(route.filter, topic)]
        found = [
            (route, topics.device_of(topic, route.filter)) for route in routes if not topic.startswith(topics.OURS)
        ]
        return self.takers.setdefault(topic, found) if len(topic) < 1000 else found

    def deal(
        self, messages: Iterable[tuple[str, bytes, int, bool, bool]], arrived: float, listening: float
    ) -> tuple[Batch, list[Result]]:
        kept, seen, takers = [], self.seen, self.takers
        for topic, payload, mid, dup, retain in messages:
            fingerprint, taken = zlib.crc32(payload, zlib.crc32(topic.encode())), False
            for route, device in takers.get(topic) or self.match(topic):
                if retain:
                    route.counts["retained"] += 1
                else:
                    taken |= route.take(topic, device, payload, dup and seen[mid] == fingerprint, arrived, listening)
            if taken:
                if mid:
                    seen[mid] = fingerprint
                kept.append((topic, payload, -mid if dup else mid))
        return Batch(arrived, listening, kept), [result for route in self.routes for result in route.finish()]

    def commit(self, messages: Iterable[tuple[str, bytes, int, bool, bool]], arrived: float, listening: float) -> None:
        """Once this returns, the messages may be acknowledged."""
        batch, results = self.deal(messages, arrived, listening)
        if batch.messages:
            number = self.journal.append(batch, results)
            self.on_disk += len(results)
            if self.loaded == number - 1:
                self.load([(number, results)])

    def load(self, batches: Iterable[tuple[int, list[Result]]]) -> None:
        for number, results in batches:
            if len(self.outbox) >= OUTBOX_IN_MEMORY:
                break
            self.outbox.extend([(number, *result) for result in results])
            self.loaded, self.on_disk = number, self.on_disk - len(results)

    def refill(self) -> None:
        if not self.outbox and self.loaded < self.journal.number:
            self.load(self.journal.results_after(self.loaded))

    @property
    def unsent(self) -> int:
        return len(self.outbox) + self.on_disk

    @property
    def snapshot_is_due(self) -> bool:
        """Once the log outweighs the streams, so that each message costs the same however many devices there are."""
        return self.journal.logged_bytes > SNAPSHOT_BYTES and self.journal.logged_bytes > sum(
            2 * len(route.changed) * route.cadence.window * route.cadence.size for route in self.routes
        )

    def snapshot(self) -> None:
        changed = ((route.name, d, route.streams.get(d)) for route in self.routes for d in route.changed)
        self.journal.snapshot(changed, self.seen)
        for route in self.routes:
            route.changed.clear()

    def swap(self, route: Route, runner: Runner) -> None:
        """Between two batches, and with a snapshot, so that no message is ever replayed into another model."""
        route.swap(runner)
        route.changed.update(route.streams)
        self.snapshot()
