"""The gateway's life on the broker: receive a batch, commit it, acknowledge it, publish from the outbox."""

import json
import logging
import ssl
import time
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from edge_ml.errors import InputError
from gateway.config import Config
from gateway.mqtt import refusals, topics
from gateway.mqtt.link import FIRST_FAILURE, OWN_IN_FLIGHT, Link
from gateway.storage.intake import Intake, MessageFields, OutboxEntry
from gateway.storage.journal import Journal
from gateway.streams.routes import Route

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2
LINGER_SECONDS = 0.0003, 0.002, 0.005
"""The successive waits for a batch to fill."""
FULL_BATCH = 20
"""A smaller batch waits a little for more. mosquitto may send no more than this many before they are acknowledged."""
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
HANG_UPS = 3
"""A broker that hangs up this many times in a row without an answer is refusing us, and not just shutting down."""
FIRST_LOGGED_RECONNECTS = 5
RECONNECTS_PER_LOG = 100
"""After the first few reconnects, only one in this many is logged."""
NO_RECEIVE_MAXIMUM = 2**16
"""For a broker that states none."""
DRAIN_SECONDS = 5
REPORT_SECONDS = 600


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


class Gateway:
    """One thread runs both paho and the models, so an error can never leave a deaf client behind."""

    def __init__(self, config: Config, routes: list[Route], journal: Journal) -> None:
        self.config = config
        self.routes = routes
        self.journal = journal
        self.intake = Intake(routes, journal)
        journal.remember("name", config.name)
        self.status_topic = topics.STATUS.format(config.name)
        self.folder = Path(journal.path).parent
        self.extensions: list[Extension] = []
        self.counts: Counter[str] = Counter()
        """What happened to the connection."""
        self.online = False
        self.delivered_at = 0.0
        """The time.monotonic() at which the broker last took a result; 0 if it has taken none."""
        self.results_dropped: str | None = None
        """Why results do not get past the broker, if that is known."""
        self.refusal: str | None = None
        """Why the broker refuses the login or a subscription now."""
        self.listening = 0.0
        """The Unix time at which the present connection began; 0 until the first subscription is granted."""
        self.ticked_at = 0.0
        self.reported_at = time.monotonic()
        self.unanswered = 0
        """Connections in a row on which the broker said nothing."""
        self.warned_at: dict[str, float] = {}
        """When each warning was last logged."""
        self.inbox: list[MessageFields] = []
        self.inbox_bytes = 0
        self.in_flight: dict[int, OutboxEntry] = {}
        """The results that await the broker's acknowledgement, by packet id, oldest first."""
        self.max_in_flight = RESULTS_IN_FLIGHT
        self.link = Link(config, journal.client_id)
        self.link.will_set(self.status_topic, "offline", qos=1, retain=True)
        self.link.on_connect = self.connected
        self.link.on_subscribe = self.subscribed
        self.link.on_message = self.received
        self.link.on_answer = self.delivered

    @cached_property
    def filters(self) -> list[str]:
        wanted = topics.disjoint(route.settings.topic for route in self.routes)
        return list(dict.fromkeys(wanted + [each for extension in self.extensions for each in extension.filters]))

    @property
    def totals(self) -> Counter[str]:
        return sum((route.counts for route in self.routes), self.counts.copy())

    def warn(self, cause: str, message: str) -> None:
        """Counts the cause, and logs the message at most once in REPORT_SECONDS."""
        self.counts[cause] += 1
        if time.monotonic() > self.warned_at.get(message, -REPORT_SECONDS) + REPORT_SECONDS:
            self.warned_at[message] = time.monotonic()
            log.warning(message)

    def attempt(self, call: Callable[..., None], *arguments: object) -> None:
        """Calls an extension. A bug in it does not stop the gateway, but an error of the disk does."""
        try:
            call(*arguments)
        except (InputError, OSError):
            raise
        except Exception as error:
            self.warn("error", f"{call.__qualname__} failed with {type(error).__name__}. The gateway goes on.")

    def refused(self, message: str) -> None:
        """At the start, a broker's refusal means wrong settings and is fatal. Later, the gateway keeps trying."""
        if not self.listening:
            raise InputError(message)
        self.refusal = message
        self.warn("refused", message)

    def publish(self, topic: str, payload: str | bytes, retain: bool = False) -> None:
        """Publishes an extension's message, or drops it if there is no connection."""
        if self.link.is_connected():
            self.link.publish(topic, payload, qos=1, retain=retain)

    def connected(self, _link: Any, _data: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        self.unanswered = 0
        if reason.is_failure:
            if reason not in ("Server unavailable", "Server busy"):
                self.refused(refusals.login(self.link.address, reason))
            return
        earlier = json.loads(self.journal.setting("filters") or "[]")
        if earlier and not flags.session_present:
            self.warn(
                "session_lost", "The broker has forgotten this gateway's session, and with it what it had queued."
            )
        receive_maximum = getattr(properties, "ReceiveMaximum", NO_RECEIVE_MAXIMUM)
        self.max_in_flight = min(RESULTS_IN_FLIGHT, max(1, receive_maximum - OWN_IN_FLIGHT))
        self.link.subscribe([(each, 1) for each in self.filters])
        if unwanted := sorted(set(earlier) - set(self.filters)):  # afterwards, so that no message falls between
            self.link.unsubscribe(unwanted)
        if self.listening:
            self.listening = time.time()

    def subscribed(self, _link: Any, _data: Any, _id: int, reasons: list[ReasonCode], _properties: Any) -> None:
        for each, reason in zip(self.filters, reasons, strict=True):
            if reason.is_failure:
                self.refused(refusals.subscription(self.link.address, each, reason))
                self.link.disconnect()
                return
            if not reason.value:
                self.warn(
                    "qos_0", f"The broker grants only QoS 0 for {each}: what comes while the gateway is away is lost."
                )
        self.journal.remember("filters", json.dumps(self.filters))
        self.online = True
        self.refusal = None
        if not self.listening:
            self.listening = time.time()
        self.publish(self.status_topic, "online", retain=True)
        reconnects = self.counts["disconnected"]
        if reconnects < FIRST_LOGGED_RECONNECTS or reconnects % RECONNECTS_PER_LOG == 0:
            log.info("Online at %s: %s", self.link.address, ", ".join(self.filters))
        for extension in self.extensions:
            self.attempt(extension.online)

    def received(self, _link: Any, _data: Any, message: MQTTMessage) -> None:
        if message.qos or self.inbox_bytes < MAX_INBOX_BYTES:
            try:
                topic = message.topic
            except UnicodeDecodeError:
                topic = topics.OURS  # acknowledged, and read by no route
                self.warn("bad_topic", "The broker passes on topics that are not UTF-8. Their messages are dropped.")
            self.inbox.append((topic, bytes(message.payload), message.mid, message.dup, message.retain))
            self.inbox_bytes += len(message.payload) + MESSAGE_OVERHEAD_BYTES
        else:
            self.warn("overflow", "The broker is not taking results, so messages of QoS 0 are being dropped.")

    def delivered(self, mid: int, code: int) -> None:
        del self.in_flight[mid]
        if code >= FIRST_FAILURE:
            reason = ReasonCode(PacketTypes.PUBACK, identifier=code)
            self.results_dropped = f"The broker refuses the gateway's results: {reason}."
            self.warn("result_refused", self.results_dropped)
        else:
            self.delivered_at = time.monotonic()
            self.results_dropped = None

    def settle(self, alive: bool) -> None:
        """Commits the inbox, and then acknowledges it if the connection is `alive`: packet ids end with theirs."""
        inbox = self.inbox
        self.inbox = []
        self.inbox_bytes = 0
        self.intake.commit(inbox, time.time(), self.listening or time.time())
        for extension in self.extensions:
            if not extension.filters:
                continue
            for topic, payload, _, _, retained in inbox:
                if topic in extension.filters:
                    self.attempt(extension.receive, topic, payload, retained)
        if alive:
            self.link.acknowledge([mid for _, _, mid, _, _ in inbox])

    def receive_batch(self) -> bool:
        """Reads messages into the inbox. Returns whether the connection is alive."""
        can_send = self.intake.unsent and len(self.in_flight) < self.max_in_flight and self.online
        until_due = max(0, self.intake.due - time.time()) if self.online else TICK_SECONDS
        alive = self.link.exchange(0 if can_send else min(TICK_SECONDS, until_due))
        for seconds in LINGER_SECONDS:
            if alive and 0 < len(self.inbox) < FULL_BATCH:
                time.sleep(seconds)
                alive = self.link.exchange(0)
        return alive

    def last_delivered_batch(self) -> int:
        """Returns the number of the batch up to which the broker has acknowledged every result."""
        for number, _, _ in chain(self.in_flight.values(), self.intake.outbox):
            return number - 1
        return self.intake.loaded

    def send_results(self) -> None:
        self.intake.refill()
        link, outbox, in_flight = self.link, self.intake.outbox, self.in_flight
        while outbox and len(in_flight) < self.max_in_flight and link.is_connected():
            _, topic, payload = entry = outbox.popleft()
            in_flight[link.send(topic, payload)] = entry

    def step(self, taking: bool = True) -> bool:
        """Receives, commits and publishes one batch. Returns whether the connection is alive."""
        alive = self.receive_batch()
        self.journal.delivered = self.last_delivered_batch()
        has_room = taking and self.intake.unsent < MAX_OUTBOX
        is_due = self.online and alive and self.intake.due <= time.time()
        if (self.inbox and (has_room or not alive)) or (is_due and has_room):
            self.settle(alive)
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
        for extension in self.extensions:
            self.attempt(extension.tick)

    def serve(self, stop: Event) -> None:
        """Connects, and serves until the connection is lost or `stop` is set."""
        address = self.link.address
        self.intake.outbox.extendleft(reversed(self.in_flight.values()))
        self.in_flight.clear()
        self.unanswered += 1
        try:
            self.link.open()
        except refusals.HANG_UPS:
            return self.hung_up("")
        except ssl.SSLError as error:
            return self.refused(refusals.handshake(address, error))
        except OSError as error:
            self.unanswered = 0
            self.refusal = None
            return self.warn(
                "no_broker", f"No broker at {address}: {error.strerror or error}. Trying until there is one."
            )
        while not stop.is_set() and self.step():
            pass
        if stop.is_set():
            return None
        self.online = False
        if self.inbox:
            self.settle(alive=False)
        if self.unanswered:
            return self.hung_up(self.link.wire.error)
        return self.warn("disconnected", f"Lost the connection to {address}.")

    def hung_up(self, why: str) -> None:
        if self.unanswered >= HANG_UPS:
            self.refused(refusals.hang_up(self.link.address, why))

    def say_goodbye(self) -> None:
        """Delivers the results that are left. Messages that come now are left to the broker, for the next start."""
        deadline = time.monotonic() + DRAIN_SECONDS
        alive = self.step()
        goodbye = self.link.publish(self.status_topic, "offline", qos=1, retain=True)
        while (
            alive
            and (self.intake.unsent or self.in_flight or not goodbye.is_published())
            and time.monotonic() < deadline
        ):
            alive = self.step(taking=False)
        self.link.disconnect()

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
