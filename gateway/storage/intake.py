"""Takes each message once: deals it to its routes, and commits it with its results."""

import time
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from edge_ml.engines.runner import Runner
from gateway.mqtt.packets import MessageFields
from gateway.storage.journal import RETAINED, Batch, Journal, encode
from gateway.storage.stored_memories import restore_memories
from gateway.storage.waiting import Arrival, Waiting
from gateway.streams.alarms import Sensitivity
from gateway.streams.results import ResultMessage
from gateway.streams.routes import Route, routes_for

PACKET_IDS = 2**16
"""A broker may repeat a message for each packet id. mosquitto 2.0.11 repeats thousands after a restart."""
FINGERPRINT_BYTES = 4
SNAPSHOT_BYTES = 2**22
"""The log grows to at least this size between two snapshots."""
REPLAY_SECONDS = 30
"""A snapshot is also due after this much work, which bounds the time of a replay."""
GIVEN = "given"
"""Under this key the journal has, for each route, how many results it holds of the first batch that waits."""
OUTBOX_IN_MEMORY = 1000
MAX_CACHED_TOPICS = 2**16
MAX_CACHED_TOPIC_LENGTH = 1000

OutboxEntry = tuple[int, str, bytes]
"""An entry holds the number of a result's row in the journal, its topic and its payload."""
Readers = tuple[int, list[tuple[Route, str]]]
"""A topic's readers are kept as its CRC, and what `routes_for` gives for it."""


class Message(NamedTuple):
    topic: str
    payload: bytes
    mid: int = 0
    """This is the MQTT packet id, which a redelivery keeps. It is 0 for QoS 0."""
    dup: bool = False
    retain: bool = False


class Intake:
    def __init__(self, routes: list[Route], journal: Journal, resume: bool = True) -> None:
        """Without `resume`, the caller must call that method before any batch is taken."""
        self.routes = routes
        self.journal = journal
        self.routes_by_topic: dict[str, Readers] = {}
        """This caches what `match` returns."""
        self.unstored: list[Batch] = []
        """These batches were taken since the last commit. They have no results."""
        self.waiting = Waiting(journal)
        self.given: Counter[str] = Counter()
        """This mirrors what the journal has under GIVEN."""
        self.repeats: Counter[str] = Counter()
        """Each route will yet make this many of those results again, after a crash in the middle of that batch."""
        self.replaying = True
        self.in_batch = False
        """Says whether the streams hold a part of a batch, and so must not be stored or changed."""
        self.began: float | None = None
        """The batch or the replay that is under way began at this time.monotonic()."""
        self.work_seconds = 0.0
        """Batches have taken this long since the last snapshot."""
        self.taken_until = 0.0
        """The routes have had all that reached the broker before this Unix time. Any thread may read it."""
        stored = bytearray(journal.setting("seen") or b"")
        self.seen = memoryview(stored.ljust(FINGERPRINT_BYTES * PACKET_IDS, b"\0")).cast("I")
        """Holds a fingerprint of the last message with each packet id."""
        for route in routes:
            route.table.restore(journal.streams(route.name, route.signature), route.cadence)
            # Where a route learns, no result depends on its suspects, and they may be from before it did.
            if not route.learning and (suspects := journal.setting(f"suspects {route.name}")):
                with journal.explaining():
                    route.roster.ranges_of(route.runner).restore(suspects)
            if sensitivity := journal.setting(f"sensitivity {route.name}"):  # the log is replayed under this one
                with journal.explaining():
                    route.alarms.sensitivity = msgspec.msgpack.decode(sensitivity, type=Sensitivity)
        restore_memories(routes, journal)
        self.outbox: deque[OutboxEntry] = deque()
        """These results are the next to be published."""
        self.loaded = journal.delivered
        """The results up to this row were put in the outbox. Those of later rows wait on disk."""
        self.on_disk = sum(len(results) for _, results in journal.results_after(self.loaded))
        self.refill()
        if resume:
            self.resume()

    def resume(self) -> None:
        self.replay()
        if given := self.journal.setting(GIVEN):
            with self.journal.explaining():
                self.given.update(msgspec.msgpack.decode(given, type=dict[str, int]))
            self.repeats = self.given.copy()
        for route in self.routes:
            route.alarms.follow_setting()
        self.snapshot()
        for route in self.routes:
            self.follow_settings(route)

    def follow_settings(self, route: Route) -> None:
        """Resets what a route's changed settings have made stale.

        After any change, on_change publishes the next result. After a change in decoding, the windows start anew.
        """
        settings = route.settings
        reading = repr((settings.decoder, settings.channels, settings.columns, settings.scale, settings.byte_order))
        now = {f"reading {route.name}": reading, f"settings {route.name}": repr(settings) + route.signature}
        before = {key: self.journal.setting(key) for key in now}
        if before != now:
            for stream in route.streams.values():
                stream.answers.forget_shown()
                if before[f"reading {route.name}"] not in (None, reading):
                    stream.drop_samples()
                    stream.drop_round()
            self.snapshot_after_change(route)
            for key, value in now.items():
                self.journal.remember(key, value)

    def replay(self) -> None:
        """Replays the log into the streams, and drops the results, counts and warnings, which were given before."""
        self.began = time.monotonic()
        for route in self.routes:
            route.faults.muted = True
        for batch in self.journal.since_snapshot():
            messages = [(topic, payload, abs(mid), mid < 0, mid == RETAINED) for topic, payload, mid in batch.messages]
            delays = batch.lag, batch.lost_until, batch.stalled_until
            self.deal(Arrival(batch.arrived, batch.listening, batch.lossy_until, messages, *delays))
        for route in self.routes:
            route.faults.muted = False
            route.counts.clear()
        self.replaying = False
        self.began = None

    def match(self, topic: str) -> Readers:
        if len(self.routes_by_topic) >= MAX_CACHED_TOPICS:
            self.routes_by_topic.clear()
        found = zlib.crc32(topic.encode()), routes_for(topic, self.routes)
        if len(topic) < MAX_CACHED_TOPIC_LENGTH:
            self.routes_by_topic[topic] = found
        return found

    def deal(self, arrival: Arrival) -> tuple[Batch, list[ResultMessage]]:
        """Gives each message to its routes. Returns the messages that a replay needs, and the results."""
        seen, routes_by_topic = self.seen, self.routes_by_topic
        arrived, listening = arrival.arrived, arrival.listening
        lost_until = arrival.lost_until if arrival.lost_until <= arrived else 0.0  # the host's clock may go back
        stalled_until = min(arrival.stalled_until, arrived)
        self.in_batch = True
        for route in self.routes:
            route.note_batch(arrival.lag, min(arrival.lossy_until, arrived), lost_until, stalled_until)
        kept = []
        for topic, payload, mid, dup, retain in arrival.messages:
            topic_crc, readers = routes_by_topic.get(topic) or self.match(topic)
            fingerprint = zlib.crc32(payload, topic_crc)
            redelivered = dup and seen[mid] == fingerprint
            taken = False
            for route, device in readers:
                if retain:
                    taken |= route.take_retained(topic, device, payload, arrived, listening)
                else:
                    taken |= route.take(topic, device, payload, redelivered, arrived, listening, mid)
            if taken and retain:
                kept.append((topic, payload, RETAINED))
            elif taken:
                if mid:
                    seen[mid] = fingerprint
                kept.append((topic, payload, -mid if dup else mid))
        for route in self.routes:
            route.expire(arrived, listening)
        results = [result for route in self.routes for result in self.unrepeated(route, route.finish())]
        self.in_batch = False
        self.taken_until = arrived - arrival.lag
        return Batch(arrived, listening, kept, arrival.lossy_until, arrival.lag, lost_until, stalled_until), results

    def note_quiet(self, at: float) -> None:
        """Notes that no message was waiting at this Unix time."""
        self.taken_until = at

    def unrepeated(self, route: Route, results: list[ResultMessage]) -> list[ResultMessage]:
        if not self.repeats:
            return results
        count = min(self.repeats[route.name], len(results))
        self.repeats[route.name] -= count
        return results[count:]

    @property
    def due(self) -> float:
        """At this Unix time a route needs a batch, even one with no messages."""
        return min([route.due for route in self.routes])

    def take_first(self) -> None:
        """Deals the first batch that waits, and stores it if it has results.

        Messages may be acknowledged once nothing is `unstored`, here or among those that wait.
        """
        began = self.began = time.monotonic()
        arrival = self.waiting.first
        expires = self.due <= arrival.arrived
        batch, results = self.deal(arrival)
        if batch.messages or results or expires:
            self.unstored.append(batch)
        seconds = time.monotonic() - began
        self.began = None
        self.work_seconds += seconds
        if not self.waiting.oldest:
            self.waiting.remove_first()
            if results:
                self.store(results)
            return
        with self.journal.transaction():
            self.store(results)
            self.waiting.remove_first(seconds)
            if self.given:
                self.given.clear()
                self.repeats.clear()
                self.journal.remember(GIVEN, b"")

    def store_progress(self) -> None:
        """Commits the batches that wait. In the middle of one, it adds the results so far, so that they can be sent."""
        results = []
        for route in self.routes:
            made = self.unrepeated(route, route.hand_over())
            if self.replaying:
                route.counts.clear()
            elif made:
                self.given[route.name] += len(made)
                results += made
        if results or self.unstored or self.waiting.unstored:
            with self.journal.transaction():
                self.waiting.store(time.monotonic() - self.began if self.began and not self.replaying else 0.0)
                self.store(results)
                if results:
                    self.journal.remember(GIVEN, encode(dict(self.given)))

    def commit(
        self, messages: Iterable[MessageFields], arrived: float, listening: float, lossy_until: float = 0.0
    ) -> None:
        """Takes and stores all that waits, and then these messages. Once this returns, they may be acknowledged."""
        self.waiting.unstored.append(Arrival(arrived, listening, lossy_until, list(messages)))
        while self.waiting.oldest or self.waiting.unstored:
            self.take_first()
        self.store([])

    def store(self, results: list[ResultMessage]) -> None:
        """Commits the unstored batches, with the results of the last."""
        if self.unstored or results:
            number = self.journal.append(self.unstored, results)
            self.unstored = []
            self.on_disk += len(results)
            if self.loaded == number - 1:
                self.load([(number, results)])

    def load(self, batches: Iterable[tuple[int, list[ResultMessage]]]) -> None:
        for number, results in batches:
            if len(self.outbox) >= OUTBOX_IN_MEMORY:
                break
            self.outbox.extend([(number, *result) for result in results])
            self.loaded = number
            self.on_disk -= len(results)

    def refill(self) -> None:
        if not self.outbox and self.loaded < self.journal.number:
            self.load(self.journal.results_after(self.loaded))

    @property
    def unsent(self) -> int:
        return len(self.outbox) + self.on_disk

    @property
    def snapshot_is_due(self) -> bool:
        """It is due once the log outweighs the changed streams, so a message costs the same for any fleet."""
        if self.work_seconds > REPLAY_SECONDS:
            return True
        if self.journal.logged_bytes <= SNAPSHOT_BYTES:
            return False
        stream_bytes = sum(len(each.table.changed) * each.cadence.stream_bytes for each in self.routes)
        return self.journal.logged_bytes > 2 * stream_bytes  # a stream also holds times and fingerprints

    def snapshot(self, settings: Mapping[str, bytes] = {}) -> None:
        """Stores the streams and memories that have changed, and `settings`, in one transaction."""
        self.store([])
        changed = (
            (route.name, device, route.streams.get(device)) for route in self.routes for device in route.table.changed
        )
        suspects = {f"suspects {route.name}": route.roster.ranges_of(route.runner).stored() for route in self.routes}
        sensitivities = {f"sensitivity {route.name}": encode(route.alarms.sensitivity) for route in self.routes}
        memories = {route.name: route.learning.memories for route in self.routes if route.learning}
        records = ((name, device, each.records[device]) for name, each in memories.items() for device in each.changed)
        self.journal.snapshot(changed, records, {"seen": self.seen, **suspects, **sensitivities, **settings})
        self.work_seconds = 0.0
        for route in self.routes:
            route.table.changed.clear()
        for each in memories.values():
            each.changed.clear()

    def swap(self, route: Route, runner: Runner) -> None:
        """Changes a route's model between two batches. The snapshot keeps old messages from a replay into it."""
        route.swap(runner)
        self.snapshot_after_change(route)

    def snapshot_after_change(self, route: Route) -> None:
        """A route with another model or other settings makes other results, so none of them is a repeat."""
        del self.given[route.name], self.repeats[route.name]
        route.table.changed.update(route.streams)
        self.snapshot({GIVEN: encode(dict(self.given))})
