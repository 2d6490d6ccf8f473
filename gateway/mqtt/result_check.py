"""Finds out whether the broker drops a gateway's results. MQTT 3.1.1 acknowledges even what the access rules forbid.

Now and then the gateway subscribes to a result's topic, just while it publishes that result. If the result does not
come back, the gateway may only lack the right to read it. So it then offers the same result over MQTT 5, where the
broker says whether it takes it.
"""

import logging
import math
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread

import msgspec
from paho.mqtt.client import topic_matches_sub

from gateway.config import Access
from gateway.mqtt import refusals, topics
from gateway.mqtt.link import FIRST_FAILURE, BrokerLimits
from gateway.mqtt.session import Session
from gateway.mqtt.visit import Visit

log = logging.getLogger(__name__)

CHECK_SECONDS = 20
RARE_CHECK_SECONDS = 300
"""Checks are this far apart if the broker does not let the gateway read its results."""
ECHO_SECONDS = 2


def offer(access: Access, limits: BrokerLimits, topic: str, payload: bytes) -> int | None:
    """Returns the broker's MQTT 5 reason code for a publication, or None if it gives none.

    The message has QoS 2 and is never released, so mosquitto passes it on to nobody. Other brokers may.
    """
    visit = Visit(msgspec.structs.replace(access, protocol="5"))
    visit.limits = limits
    codes: list[int] = []
    visit.on_answer = lambda _mid, code: codes.append(code)
    try:
        if visit.log_in() and (qos := getattr(visit.properties, "MaximumQoS", 2)):
            visit.send(topic, payload, qos)
            visit.wait(lambda: codes)
    finally:
        visit.leave()
    return codes[0] if codes else None


class ResultCheck:
    """Keeps a session's `results_dropped` up to date, where the broker's acknowledgements do not."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.next_at = 0.0
        self.awaited: tuple[str, bytes] | None = None
        """The result with this topic and payload is being checked."""
        self.sent_at = 0.0
        self.sent_on = 0.0
        """That result was sent on the connection whose `listening` had this value."""
        self.verdict: Future[int | None] | None = None
        self.has_said_unknown = False

    @property
    def is_due(self) -> bool:
        session = self.session
        if time.monotonic() < self.next_at or not session.online:
            return False
        return not (session.link.reports_refusals or session.findings.hangs_up)

    @contextmanager
    def watching(self, topic: str, payload: bytes) -> Iterator[None]:
        """Watches for a result that the block publishes.

        The subscription and its end are written together, so that not even a kill leaves it in the session.
        """
        link = self.session.link
        self.awaited = topic, payload
        self.sent_at = time.monotonic()
        self.sent_on = self.session.listening
        self.next_at = math.inf
        is_subscribed = any(topic_matches_sub(topics.unshared(each), topic) for each in self.session.filters)
        if not is_subscribed:
            link.subscribe(topic, qos=0)
        yield
        if not is_subscribed:
            link.unsubscribe(topic)

    def heard(self, topic: str, payload: bytes) -> None:
        if (topic, payload) == self.awaited:
            self.conclude(None, CHECK_SECONDS)

    def conclude(self, dropped: str | None, rest_seconds: float) -> None:
        self.awaited = None
        self.verdict = None
        self.next_at = time.monotonic() + rest_seconds
        if dropped:
            self.session.warn("result_refused", dropped, about="results")
        elif self.session.results_dropped:
            log.info("The broker is no longer known to drop results.")
        self.session.results_dropped = dropped

    def ask(self, verdict: Future[int | None], topic: str, payload: bytes) -> None:
        """Runs on its own thread, so that no result waits for the second connection."""
        try:
            verdict.set_result(offer(self.session.config, self.session.link.limits, topic, payload))
        except Exception:  # whatever went wrong, the broker has not told
            verdict.set_result(None)

    def tick(self) -> None:
        if not self.awaited:
            return
        if self.verdict:
            if self.verdict.done():
                self.judge(self.awaited[0], self.verdict.result())
        elif not self.session.online or self.session.listening != self.sent_on:
            self.awaited = None  # some brokers hang up on a subscription that they forbid
            self.next_at = time.monotonic() + (CHECK_SECONDS if self.session.results_dropped else RARE_CHECK_SECONDS)
        elif time.monotonic() > self.sent_at + ECHO_SECONDS:
            self.verdict = Future()
            Thread(target=self.ask, args=(self.verdict, *self.awaited), daemon=True).start()

    def judge(self, topic: str, code: int | None) -> None:
        if code is not None and code >= FIRST_FAILURE:
            self.conclude(refusals.result(topic, code), CHECK_SECONDS)
            return
        if code is None and not self.has_said_unknown:
            self.has_said_unknown = True
            log.info(
                "A result on %s did not come back. Either the broker drops it, or this user may not read that topic. "
                "With the right to read it, the gateway can tell.",
                topic,
            )
        self.conclude(None, RARE_CHECK_SECONDS)
