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
from gateway.mqtt.link import OWN_IN_FLIGHT, Link
from gateway.storage.intake import Intake
from gateway.storage.journal import Journal
from gateway.streams.routes import Route

log = logging.getLogger(__name__)

LINGER_SECONDS = 0.0003, 0.002, 0.005
FULL_BATCH = 20
"""A smaller batch waits a little for more. mosquitto may send no more than this many before they are acknowledged."""
RESULTS_IN_FLIGHT = 200
MAX_OUTBOX = 200_000
"""With more unsent results than this, messages are left waiting."""
MAX_INBOX_BYTES = 2**24
"""Only QoS 0 can fill this, as nothing holds it back. What comes beyond it is dropped."""
RETRY_SECONDS = 0.1, 2.0
HANG_UPS = 3
"""So many in a row, before any answer, are a refusal and not a broker on its way down."""
DRAIN_SECONDS = 5
REPORT_SECONDS = 600


class Extension:
    """Something that runs beside the routes, on the gateway's own thread, between batches."""

    filters: tuple[str, ...] = ()
    """Topics that are for extensions, and never samples."""

    def online(self) -> None:
        """After each connect."""

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        """A message on one of `filters`. It is acknowledged when this returns."""

    def tick(self) -> None:
        """A few times a second, connected or not."""

    def close(self) -> None:
        """At the end."""


class Gateway:
    """One thread runs both paho and the models, so an error can never leave a deaf client behind."""

    def __init__(self, config: Config, routes: list[Route], journal: Journal) -> None:
        self.config, self.routes, self.journal, self.intake = config, routes, journal, Intake(routes, journal)
        self.status, self.folder = topics.STATUS.format(config.name), Path(journal.path).parent
        self.extensions: list[Extension] = []
        self.counts: Counter[str] = Counter()
        """What happened to the connection."""
        self.online, self.listening, self.ticked, self.reported = False, 0.0, 0.0, time.monotonic()
        self.unanswered = 0
        """Connections in a row on which the broker said nothing."""
        self.said: dict[str, float] = {}
        self.inbox: list[tuple[str, bytes, int, bool, bool]] = []
        self.inbox_bytes, self.room = 0, RESULTS_IN_FLIGHT
        self.in_flight: dict[int, tuple[int, str, bytes]] = {}
        """For each result that awaits the broker's acknowledgement, by its packet id, oldest first."""
        self.link = link = Link(config, journal.client_id)
        link.will_set(self.status, "offline", qos=1, retain=True)
        link.on_connect, link.on_subscribe = self.connected, self.subscribed
        link.on_message, link.on_answer = self.received, self.delivered

    @cached_property
    def filters(self) -> list[str]:
        wanted = topics.disjoint(route.settings.topic for route in self.routes)
        return list(dict.fromkeys(wanted + [each for extension in self.extensions for each in extension.filters]))

    @property
    def totals(self) -> Counter[str]:
        return sum((route.counts for route in self.routes), self.counts.copy())

    def warn(self, cause: str, message: str) -> None:
        """Counts it, and logs it no more than once in a while."""
        self.counts[cause] += 1
        if time.monotonic() > self.said.get(message, -REPORT_SECONDS) + REPORT_SECONDS:
            self.said[message] = time.monotonic()
            log.warning(message)

    def attempt(self, call: Callable[..., None], *arguments: object) -> None:
        """An extension's own fault does not end the gateway. One of the disk does."""
        try:
            call(*arguments)
        except (InputError, OSError):
            raise
        except Exception as error:
            self.warn("error", f"{call.__qualname__} failed with {type(error).__name__}. The gateway goes on.")

    def refused(self, message: str) -> None:
        """At the start that is a mistake to mend. Later it may pass, so the gateway tries on."""
        if not self.listening:
            raise InputError(message)
        self.warn("refused", message)

    def publish(self, topic: str, payload: str | bytes, retain: bool = False) -> None:
        """For extensions: nothing is queued while there is no connection."""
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
        self.room = min(RESULTS_IN_FLIGHT, max(1, getattr(properties, "ReceiveMaximum", 2**16) - OWN_IN_FLIGHT))
        self.link.subscribe([(each, 1) for each in self.filters])
        if unwanted := sorted(set(earlier) - set(self.filters)):  # afterwards, so that no message falls between
            self.link.unsubscribe(unwanted)
        self.listening = self.listening and time.time()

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
        self.online, self.listening = True, self.listening or time.time()
        self.publish(self.status, "online", retain=True)
        if not self.counts["disconnected"] % 100 or self.counts["disconnected"] < 5:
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
            self.inbox_bytes += len(message.payload) + 200
        else:
            self.warn("overflow", "The broker is not taking results, so messages of QoS 0 are being dropped.")

    def delivered(self, mid: int, code: int) -> None:
        del self.in_flight[mid]
        if code >= 0x80:
            reason = ReasonCode(PacketTypes.PUBACK, identifier=code)
            self.warn("result_refused", f"The broker refuses the gateway's results: {reason}.")

    def settle(self, alive: bool) -> None:
        """Commits the inbox, and then acknowledges it: unless the link is lost, as ids mean nothing on the next."""
        inbox, self.inbox, self.inbox_bytes = self.inbox, [], 0
        self.intake.commit(inbox, time.time(), self.listening or time.time())
        for extension in self.extensions:
            for topic, payload, _, _, retained in inbox * bool(extension.filters):
                if topic in extension.filters:
                    self.attempt(extension.receive, topic, payload, retained)
        if alive:
            self.link.acknowledge([message[2] for message in inbox])

    def step(self, taking: bool = True) -> bool:
        link, outbox, in_flight = self.link, self.intake.outbox, self.in_flight
        alive = link.exchange(0 if self.intake.unsent and len(in_flight) < self.room and self.online else 0.2)
        for seconds in LINGER_SECONDS:
            if alive and 0 < len(self.inbox) < FULL_BATCH:
                time.sleep(seconds)
                alive = link.exchange(0)
        self.journal.delivered = next(chain(in_flight.values(), outbox), [self.intake.loaded + 1])[0] - 1
        if self.inbox and (not alive or (taking and self.intake.unsent < MAX_OUTBOX)):
            self.settle(alive)
        self.intake.refill()
        while outbox and len(in_flight) < self.room and link.is_connected():
            entry = outbox.popleft()
            in_flight[link.send(entry[1], entry[2])] = entry
        if time.monotonic() > self.ticked + 0.2:
            link.wire.flush()
            self.tick()
            return alive and not link.loop_misc()
        return alive

    def tick(self) -> None:
        self.ticked = time.monotonic()
        if due := self.ticked > self.reported + REPORT_SECONDS:
            self.reported = self.ticked
            self.said = {message: at for message, at in self.said.items() if at + REPORT_SECONDS > self.ticked}
            log.info("So far: %s", json.dumps(self.totals))
        if (due and self.journal.logged_bytes) or self.intake.snapshot_is_due:
            self.intake.snapshot()
        for extension in self.extensions:
            self.attempt(extension.tick)

    def serve(self, stop: Event) -> None:
        """One connection, from start to end."""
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
        goodbye = self.link.publish(self.status, "offline", qos=1, retain=True)
        while (
            alive
            and (self.intake.unsent or self.in_flight or not goodbye.is_published())
            and time.monotonic() < deadline
        ):
            alive = self.step(taking=False)
        self.link.disconnect()

    def run(self, stop: Event) -> Counter[str]:
        """Serves until `stop` is set. Gives the counts."""
        pause = RETRY_SECONDS[0]
        try:
            while not stop.is_set():
                began = time.monotonic()
                self.serve(stop)
                pause = RETRY_SECONDS[0] if time.monotonic() > began + 10 else min(1.5 * pause, RETRY_SECONDS[1])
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
