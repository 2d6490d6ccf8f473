"""Keeps a gateway's persistent session at its broker: it connects, subscribes, and says what went wrong."""

import json
import logging
import ssl
import time
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from paho.mqtt.client import MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from edge_ml.errors import InputError
from gateway.config import Config
from gateway.mqtt import refusals, topics
from gateway.mqtt.copies import Copies
from gateway.mqtt.link import BrokerLimits, Link
from gateway.mqtt.presence import Presence
from gateway.mqtt.survey import Findings, survey
from gateway.mqtt.visit import Visit
from gateway.storage.journal import Journal

log = logging.getLogger(__name__)

HANG_UPS = 3
"""A broker that hangs up this many times in a row without an answer is refusing us, and not just shutting down."""
FIRST_LOGGED_RECONNECTS = 5
RECONNECTS_PER_LOG = 100
"""After the first few reconnects, only one in this many is logged."""
LONG_ABSENCE_SECONDS = 5
"""A reconnect after this long is always logged."""
NO_RECEIVE_MAXIMUM = 2**16
"""This stands for the Receive Maximum of a broker that states none."""
FILTERS_PER_PACKET = 8
"""AWS IoT Core takes no more filters in one SUBSCRIBE."""
STARTING_SECONDS = 5
"""A gateway exits if it finds its name taken this soon after it first came online."""
REPORT_SECONDS = 600
FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 2.0
RETRY_BACKOFF = 1.5
STABLE_SECONDS = 10
"""After a connection that lasted this long, the backoff starts again."""


def in_packets(filters: list[str]) -> list[list[str]]:
    return [filters[at : at + FILTERS_PER_PACKET] for at in range(0, len(filters), FILTERS_PER_PACKET)]


class Session:
    """A session is the part of a gateway that knows no models. A subclass names the filters, and takes the messages."""

    def __init__(self, config: Config, journal: Journal) -> None:
        self.config = config
        self.journal = journal
        self.status_topic = topics.STATUS.format(config.name)
        self.counts: Counter[str] = Counter()
        """This counts what happened to the connection."""
        self.online = False
        self.first_online_at: float | None = None
        self.refusal: str | None = None
        """Says why the broker refuses the login or a subscription now."""
        self.results_dropped: str | None = None
        """Says why results do not get past the broker, if that is known."""
        self.delivered_at = 0.0
        """The broker last took a result at this time.monotonic(). 0 means never."""
        self.opened_at: float | None = None
        """The connection was opened at this time.monotonic(). It is None once its end has been dealt with."""
        self.retry_at = 0.0
        self.retry_seconds = FIRST_RETRY_SECONDS
        self.listening = 0.0
        """The present connection began at this Unix time. It is 0 before the first."""
        self.listened_until: float = journal.setting("listened") or 0.0
        """The gateway is known to have been online until this Unix time. 0 means never."""
        self.was_resumed = False
        """Says whether the broker had a session for this connection, in which messages may have waited."""
        self.session_lost = False
        self.unanswered = 0
        """The broker said nothing on this many connections in a row."""
        self.receive_maximum = NO_RECEIVE_MAXIMUM
        self.requested: dict[int | None, list[str]] = {}
        """Holds the filters of each SUBSCRIBE that awaits its answer, by packet id."""
        self.warned_at: dict[str, float] = {}
        """Says when each warning was last logged."""
        self.presence = Presence(config.name)
        self.findings = Findings(BrokerLimits())
        self.visit = Visit(config)
        self.link = Link(config, journal.client_id)
        self.link.on_connect = self.connected
        self.link.on_subscribe = self.subscribed
        self.link.on_message = self.received
        self.link.message_callback_add(self.presence.topic, self.called)
        journal.remember("name", config.name)

    def wanted(self) -> Iterable[str]:
        """Returns the filters to subscribe to."""
        raise NotImplementedError

    def received(self, _link: Any, _data: Any, message: MQTTMessage) -> None:
        raise NotImplementedError

    def came_online(self) -> None:
        raise NotImplementedError

    def connection_ended(self) -> None:
        raise NotImplementedError

    @cached_property
    def filters(self) -> list[str]:
        return topics.uncovered(self.wanted())

    @cached_property
    def copies(self) -> Copies:
        return Copies(self.filters)

    @property
    def subscriptions(self) -> list[str]:
        return [*self.filters, self.presence.topic] if self.findings.has_presence else self.filters

    def warn(self, cause: str, message: str, about: str = "") -> None:
        """Counts the cause, and logs the message at most once in REPORT_SECONDS, or one of those `about` a matter."""
        self.counts[cause] += 1
        key = about or message
        if time.monotonic() > self.warned_at.get(key, -REPORT_SECONDS) + REPORT_SECONDS:
            self.warned_at[key] = time.monotonic()
            log.warning(message)

    def refused(self, message: str) -> None:
        """At the start, a broker's refusal means wrong settings and is fatal. Later, the gateway keeps trying."""
        if self.first_online_at is None:
            raise InputError(message)
        self.refusal = message
        self.warn("refused", message)

    def publish(self, topic: str, payload: str | bytes, retain: bool = False) -> None:
        """Publishes within the broker's limits, or drops the message if there is no connection."""
        link = self.link
        if link.is_connected():
            link.publish(topic, payload, link.limits.qos, retain and link.limits.retain)

    def keep_connected(self) -> None:
        """Deals with the end of a connection, and opens the next once that is due. Call it again and again."""
        if self.link.socket():
            return
        if self.opened_at is not None:
            was_stable = time.monotonic() > self.opened_at + STABLE_SECONDS
            self.opened_at = None
            self.connection_ended()
            self.disconnected()
            self.retry_later(was_stable)
        elif time.monotonic() >= self.retry_at:
            if self.connect():
                self.opened_at = time.monotonic()
            else:
                self.retry_later(was_stable=False)

    def retry_later(self, was_stable: bool) -> None:
        longer = min(RETRY_BACKOFF * self.retry_seconds, LONGEST_RETRY_SECONDS)
        self.retry_seconds = FIRST_RETRY_SECONDS if was_stable else longer
        self.retry_at = time.monotonic() + self.retry_seconds

    def connect(self) -> bool:
        """Returns whether a connection was opened. The broker's answer comes later, to `connected`."""
        address = self.link.address
        try_wills = self.unanswered > 0 or self.link.limits != BrokerLimits()
        self.unanswered += 1
        try:
            findings = survey(self.visit, self.presence, try_wills)
            if findings.rival:
                self.unanswered = 0
                self.refused(self.presence.refusal(findings.rival, address))
                return False
            self.follow(findings)
            self.link.open()
            return True
        except refusals.HANG_UPS:
            self.hung_up("")
        except ssl.SSLError as error:
            self.refused(refusals.handshake(address, error))
        except OSError as error:
            self.unanswered = 0
            self.refusal = None
            self.warn("no_broker", f"No broker at {address}: {error.strerror or error}. Trying until there is one.")
        return False

    def follow(self, findings: Findings) -> None:
        link, limits = self.link, findings.limits
        if limits != link.limits:
            link.drop_out_messages()  # paho would send them again as they were
            for line in refusals.limits(limits):
                log.warning(line)
        if findings.has_presence is False and self.findings.has_presence is not False:
            log.info(
                "This user may not read and write %s, so a second gateway of this name would go unnoticed.",
                self.presence.topic,
            )
        if findings.hangs_up and not self.findings.hangs_up:
            log.info("The broker hangs up on a forbidden topic, so devices get no state topics until that is allowed.")
        self.findings = findings
        self.copies.are_sent = findings.sends_copies
        link.limits = limits
        link.will_set(self.status_topic, "offline", limits.qos, limits.retain)

    def connected(self, _link: Any, _data: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        self.unanswered = 0
        if reason.is_failure:
            if reason not in ("Server unavailable", "Server busy"):
                self.refused(refusals.login(self.link.address, reason))
            return
        self.listening = time.time()
        self.receive_maximum = getattr(properties, "ReceiveMaximum", NO_RECEIVE_MAXIMUM)
        earlier = json.loads(self.journal.setting("filters") or "[]")
        self.was_resumed = flags.session_present
        self.session_lost = bool(earlier) and not self.was_resumed
        if self.session_lost:
            self.warn(
                "session_lost", "The broker has forgotten this gateway's session, and with it what it had queued."
            )
        if self.findings.has_presence:
            self.link.subscribe(self.presence.topic, qos=0)
        self.requested = {}
        for filters in in_packets(self.filters):
            _, mid = self.link.subscribe([(each, 1) for each in filters])
            self.requested[mid] = filters
        self.unsubscribe(sorted(set(earlier) - set(self.subscriptions)))  # afterwards, so that no message falls between

    def unsubscribe(self, filters: list[str]) -> None:
        for some in in_packets(filters):
            self.link.unsubscribe(some)

    def subscribed(self, _link: Any, _data: Any, mid: int, reasons: list[ReasonCode], _properties: Any) -> None:
        if mid not in self.requested:
            return
        for each, reason in zip(self.requested.pop(mid), reasons, strict=True):
            if reason.is_failure:
                self.requested = {}
                self.refused(refusals.subscription(self.link.address, each, reason))
                self.link.disconnect()
                return
            if not reason.value:
                self.warn(
                    "qos_0", f"The broker grants only QoS 0 for {each}: what comes while the gateway is away is lost."
                )
        if not self.requested:
            self.go_online()

    def go_online(self) -> None:
        self.journal.remember("filters", json.dumps(self.subscriptions))
        self.online = True
        self.refusal = None
        if self.first_online_at is None:
            self.first_online_at = time.monotonic()
        self.publish(self.status_topic, "online", retain=True)
        if self.findings.has_presence:  # another gateway of this name may have come online since the survey
            self.link.publish(self.presence.topic, self.presence.call(online=True))
        away = max(0.0, self.listening - self.listened_until)
        reconnects = self.counts["disconnected"]
        if reconnects < FIRST_LOGGED_RECONNECTS or reconnects % RECONNECTS_PER_LOG == 0 or away > LONG_ABSENCE_SECONDS:
            if self.listened_until:
                log.warning(refusals.absence(away, self.session_lost or not self.link.limits.qos))
            log.info("Online at %s: %s", self.link.address, ", ".join(self.filters))
        self.note_listening(time.time())
        self.came_online()

    def note_listening(self, until: float) -> None:
        """Stores that the gateway was online until then, so that its next start can tell how long it was away."""
        self.listened_until = until
        self.journal.remember("listened", until)

    def called(self, link: Any, data: Any, message: MQTTMessage) -> None:
        """Takes a message on the presence topic at once, even while other messages have to wait."""
        if message.qos:  # it needs an acknowledgement in its turn
            self.received(link, data, message)
        if not self.online or message.retain:
            return
        payload = bytes(message.payload)
        if rival := self.presence.rival(payload):
            self.give_way(self.presence.refusal(rival, self.link.address))
        elif reply := self.presence.reply(payload):
            self.link.publish(self.presence.topic, reply)

    def give_way(self, refusal: str) -> None:
        """Leaves the name to another gateway. An orderly disconnect drops the will, so the status stays `online`."""
        self.online = False
        self.unsubscribe(self.subscriptions)
        self.link.disconnect()
        if self.first_online_at is not None and time.monotonic() < self.first_online_at + STARTING_SECONDS:
            self.link.loop_write()
            raise InputError(refusal)
        self.refused(refusal)

    def disconnected(self) -> None:
        wire = self.link.wire
        if self.online:
            timed_out = not wire.ended or "timed out" in wire.error
            self.note_listening(wire.heard if timed_out else time.time())
        self.online = False
        if self.unanswered:
            self.hung_up(wire.error)
        else:
            self.warn("disconnected", f"Lost the connection to {self.link.address}.")

    def hung_up(self, why: str) -> None:
        if self.unanswered >= HANG_UPS:
            self.refused(refusals.hang_up(self.link.address, why))
