"""The gateway's loop: take a batch, commit it, acknowledge it, and publish from the outbox."""

import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

from paho.mqtt.client import MQTTMessage

from edge_ml.errors import InputError
from gateway.config import Config
from gateway.mqtt import refusals, topics
from gateway.mqtt.link import CHUNK_BYTES, FIRST_FAILURE, OWN_IN_FLIGHT
from gateway.mqtt.pacing import Pacing
from gateway.mqtt.packets import MessageFields
from gateway.mqtt.result_check import ResultCheck
from gateway.mqtt.session import REPORT_SECONDS, Session
from gateway.storage.intake import Intake, OutboxEntry
from gateway.storage.journal import Journal
from gateway.streams.routes import Route

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2
LINGER_SECONDS = 0.0003, 0.002, 0.005
"""The successive waits for a batch to fill."""
RESULTS_IN_FLIGHT = 200
MAX_OUTBOX = 200_000
"""With more unsent results than this, messages are left waiting."""
MAX_INBOX_BYTES = 2**24
"""Only QoS 0 can fill this, as nothing holds it back. What comes beyond it is dropped."""
MESSAGE_OVERHEAD_BYTES = 200
"""About what a message takes in the inbox, beside its payload."""
FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 2.0
RETRY_BACKOFF = 1.5
STABLE_SECONDS = 10
"""After a connection that lasted this long, the backoff starts again."""
DRAIN_SECONDS = 5
HEARTBEAT_SECONDS = 60
"""How often the journal notes that the gateway is online."""


class Extension:
    """A feature such as updates or the status page. It runs on the gateway's thread, between batches."""

    filters: tuple[str, ...] = ()
    """The topics that this extension subscribes to. Their messages are never samples."""

    def online(self) -> None:
        """Is called after each connect."""

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        """Is called with each message on one of `filters`. The message is acknowledged when this returns."""

    def tick(self) -> None:
        """Is called a few times a second, connected or not."""

    def close(self) -> None:
        """Is called when the gateway stops."""


class Gateway(Session):
    """One thread runs both paho and the models, so an error can never leave a deaf client behind."""

    def __init__(self, config: Config, routes: list[Route], journal: Journal) -> None:
        super().__init__(config, journal)
        self.routes = routes
        self.intake = Intake(routes, journal)
        if self.intake.replayed_until > self.listened_until:
            self.note_listening(self.intake.replayed_until)
        self.folder = Path(journal.path).parent
        self.extensions: list[Extension] = []
        self.delivered_at = 0.0
        """The time.monotonic() at which the broker last took a result; 0 if it has taken none."""
        self.ticked_at = 0.0
        self.reported_at = time.monotonic()
        self.inbox: list[MessageFields] = []
        self.inbox_bytes = 0
        self.pacing = Pacing()
        self.in_flight: dict[int, OutboxEntry] = {}
        """The results that await the broker's acknowledgement, by packet id, oldest first."""
        self.max_in_flight = RESULTS_IN_FLIGHT
        self.result_check = ResultCheck(self)
        self.link.on_answer = self.delivered
        self.link.on_sample = self.put_in_inbox

    def wanted(self) -> Iterable[str]:
        yield from (route.settings.topic for route in self.routes)
        for extension in self.extensions:
            yield from extension.filters

    @property
    def totals(self) -> Counter[str]:
        return sum((route.counts for route in self.routes), self.counts.copy())

    def attempt(self, call: Callable[..., None], *arguments: object) -> None:
        """Calls an extension. A bug in it does not stop the gateway, but an error of the disk does."""
        try:
            call(*arguments)
        except (InputError, OSError):
            raise
        except Exception as error:
            self.warn("error", f"{call.__qualname__} failed with {type(error).__name__}. The gateway goes on.")

    def came_online(self) -> None:
        self.max_in_flight = min(RESULTS_IN_FLIGHT, max(1, self.receive_maximum - OWN_IN_FLIGHT))
        for extension in self.extensions:
            self.attempt(extension.online)

    def received(self, _link: Any, _data: Any, message: MQTTMessage) -> None:
        try:
            topic = message.topic
        except UnicodeDecodeError:
            topic = topics.OURS  # acknowledged, and read by no route
            self.warn("bad_topic", "The broker passes on topics that are not UTF-8. Their messages are dropped.")
        self.put_in_inbox((topic, bytes(message.payload), message.mid, message.dup, message.retain))

    def put_in_inbox(self, message: MessageFields) -> None:
        _, payload, mid, _, _ = message
        if mid or self.inbox_bytes < MAX_INBOX_BYTES:
            self.inbox.append(message)
            self.inbox_bytes += len(payload) + MESSAGE_OVERHEAD_BYTES
        else:
            self.warn("overflow", "The broker is not taking results, so messages of QoS 0 are being dropped.")

    def delivered(self, mid: int, code: int) -> None:
        _, topic, _ = self.in_flight.pop(mid)
        if code >= FIRST_FAILURE:
            self.results_dropped = refusals.result(topic, code)
            self.warn("result_refused", self.results_dropped, about="results")
        elif self.link.mqtt5 or not self.results_dropped:
            self.results_dropped = None
            self.delivered_at = time.monotonic()

    def take(self, now: float) -> None:
        """Gives the inbox to the routes and the extensions. It is committed here only if it gives a result."""
        inbox = self.inbox
        self.pacing.hold([mid for _, _, mid, _, _ in inbox if mid], self.inbox_bytes, now)
        self.inbox = []
        self.inbox_bytes = 0
        if self.copies.may_come:
            is_copy = self.copies.is_copy
            inbox = [
                (topic, payload, mid, dup, retained)
                for topic, payload, mid, dup, retained in inbox
                if retained or not is_copy(topic, payload, now)
            ]
        self.deal(inbox)
        if self.result_check.awaited:
            for topic, payload, _, _, _ in inbox:
                self.result_check.heard(topic, payload)

    def deal(self, inbox: list[MessageFields]) -> None:
        """An extension gets its message after the samples that came before it, and before those that came after."""
        arrived = time.time()
        listening = self.listening or arrived
        readers = {topic: extension for extension in self.extensions for topic in extension.filters}
        first = 0
        if readers:
            for end, (topic, payload, _, _, retained) in enumerate(inbox, 1):
                if topic in readers:
                    self.intake.take(inbox[first:end], arrived, listening)
                    self.attempt(readers[topic].receive, topic, payload, retained)
                    first = end
        self.intake.take(inbox[first:], arrived, listening)

    def commit(self, alive: bool, now: float) -> None:
        """Stores what was taken. Then acknowledges it, if the connection is `alive`: packet ids end with theirs."""
        self.intake.store([])
        mids = self.pacing.release(now)
        if alive:
            self.link.acknowledge(mids)

    def settle(self, alive: bool) -> None:
        """Takes and commits all that has come."""
        now = time.monotonic()
        if self.inbox:
            self.take(now)
        self.commit(alive, now)

    def patience(self, has_room: bool) -> float:
        """Returns how many seconds the loop may wait for input."""
        if self.online and self.intake.unsent and self.can_send():
            return 0
        seconds = min(TICK_SECONDS, self.pacing.due - time.monotonic())
        if self.online and has_room:
            seconds = min(seconds, self.intake.due - time.time())
        return max(0, seconds)

    def receive_batch(self, has_room: bool) -> bool:
        """Reads messages into the inbox. Returns whether the connection is alive."""
        alive = self.link.exchange(self.patience(has_room))
        full = self.pacing.full_batch(time.monotonic())
        for seconds in LINGER_SECONDS:
            count = len(self.inbox)
            if not (alive and 0 < count < full):
                return alive
            time.sleep(seconds)
            alive = self.link.exchange(0)
        if len(self.inbox) == count:
            self.pacing.waited_in_vain(count, time.monotonic())
        return alive

    def last_delivered_batch(self) -> int:
        """Returns the number of the journal's row up to which the broker has acknowledged every result."""
        for number, _, _ in chain(self.in_flight.values(), self.intake.outbox):
            return number - 1
        return self.intake.loaded

    def can_send(self) -> bool:
        if self.link.limits.qos:
            return len(self.in_flight) < self.max_in_flight
        return len(self.link.wire.outgoing) < CHUNK_BYTES

    def send_results(self) -> None:
        self.intake.refill()
        outbox = self.intake.outbox
        if not (outbox and self.online and self.link.is_connected() and self.can_send()):
            return
        if self.result_check.is_due:
            _, topic, payload = outbox[0]
            with self.result_check.watching(topic, payload):
                self.send_outbox(1)
        self.send_outbox(len(outbox))

    def send_outbox(self, most: int) -> None:
        link = self.link
        outbox = self.intake.outbox
        in_flight = self.in_flight
        if link.limits.qos:
            for _ in range(min(most, self.max_in_flight - len(in_flight))):
                _, topic, payload = entry = outbox.popleft()
                in_flight[link.send(topic, payload)] = entry
            return
        for _ in range(most):
            _, topic, payload = outbox.popleft()
            link.send(topic, payload, qos=0)
        if not self.results_dropped:
            self.delivered_at = time.monotonic()

    def step(self, taking: bool = True) -> bool:
        """Receives and takes one batch, commits if that is due, and publishes. Returns whether the link is alive."""
        has_room = taking and self.intake.unsent < MAX_OUTBOX
        alive = self.receive_batch(has_room)
        self.journal.delivered = self.last_delivered_batch()
        now = time.monotonic()
        if has_room and (self.inbox or (alive and self.online and self.intake.due <= time.time())):
            self.take(now)
        if not self.intake.unstored or now >= self.pacing.due:
            self.commit(alive, now)
        self.send_results()
        if time.monotonic() > self.ticked_at + TICK_SECONDS:
            self.link.wire.flush()
            self.tick()
            return alive and not self.link.loop_misc()
        return alive

    def tick(self) -> None:
        now = self.ticked_at = time.monotonic()
        report_is_due = now > self.reported_at + REPORT_SECONDS
        if report_is_due:
            self.reported_at = now
            self.warned_at = {message: at for message, at in self.warned_at.items() if at + REPORT_SECONDS > now}
            log.info("So far: %s", json.dumps(self.totals))
        if (report_is_due and self.journal.logged_bytes) or self.intake.snapshot_is_due:
            self.intake.snapshot()
        if self.online and self.link.socket() and self.link.wire.heard > self.listened_until + HEARTBEAT_SECONDS:
            self.note_listening(self.link.wire.heard)
        self.result_check.tick()
        for extension in self.extensions:
            self.attempt(extension.tick)

    def serve(self, stop: Event) -> None:
        """Connects, and serves until the connection is lost or `stop` is set."""
        self.intake.outbox.extendleft(reversed(self.in_flight.values()))
        self.in_flight.clear()
        self.pacing = Pacing()
        if not self.connect():
            return
        while not stop.is_set():
            if not self.step():
                self.settle(alive=False)
                self.disconnected()
                return

    def say_goodbye(self) -> None:
        """Delivers the results that are left. Messages that come now are left to the broker, for the next start."""
        deadline = time.monotonic() + DRAIN_SECONDS
        link = self.link
        alive = self.step()
        self.commit(alive, time.monotonic())
        if self.online:
            self.note_listening(time.time())
        if not link.is_connected():
            return
        goodbye = link.publish(self.status_topic, "offline", link.limits.qos, link.limits.retain)
        while (
            alive
            and (self.intake.unsent or self.in_flight or link.wire.outgoing or not goodbye.is_published())
            and time.monotonic() < deadline
        ):
            alive = self.step(taking=False)
        self.journal.delivered = self.last_delivered_batch()
        link.disconnect()

    def run(self, stop: Event) -> Counter[str]:
        """Serves and reconnects until `stop` is set. Returns the counts."""
        pause = FIRST_RETRY_SECONDS
        try:
            while not stop.is_set():
                began = time.monotonic()
                self.serve(stop)
                if time.monotonic() > began + STABLE_SECONDS:
                    pause = FIRST_RETRY_SECONDS
                else:
                    pause = min(RETRY_BACKOFF * pause, LONGEST_RETRY_SECONDS)
                self.tick()
                stop.wait(pause)
            if self.link.is_connected():
                self.say_goodbye()
            self.intake.snapshot()
        finally:
            for extension in self.extensions:
                extension.close()
            self.journal.db.close()
        return self.totals
