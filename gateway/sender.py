"""Publishes the results from the outbox, and keeps each until the broker has acknowledged it."""

import time
from itertools import chain

from gateway.mqtt import refusals
from gateway.mqtt.link import CHUNK_BYTES, FIRST_FAILURE, OWN_IN_FLIGHT
from gateway.mqtt.result_check import ResultCheck
from gateway.mqtt.session import Session
from gateway.storage.intake import Intake, OutboxEntry

RESULTS_IN_FLIGHT = 200


class Sender:
    def __init__(self, session: Session, intake: Intake) -> None:
        self.session = session
        self.link = session.link
        self.intake = intake
        self.in_flight: dict[int, OutboxEntry] = {}
        """These results await the broker's acknowledgement. They are listed by packet id, oldest first."""
        self.max_in_flight = RESULTS_IN_FLIGHT
        self.result_check = ResultCheck(session)
        self.link.on_answer = self.delivered

    def came_online(self) -> None:
        self.max_in_flight = min(RESULTS_IN_FLIGHT, max(1, self.session.receive_maximum - OWN_IN_FLIGHT))

    def connection_ended(self) -> None:
        self.intake.outbox.extendleft(reversed(self.in_flight.values()))
        self.in_flight.clear()

    def delivered(self, mid: int, code: int) -> None:
        session = self.session
        _, topic, _ = self.in_flight.pop(mid)
        if code >= FIRST_FAILURE:
            session.results_dropped = refusals.result(topic, code)
            session.warn("result_refused", session.results_dropped, about="results")
        elif self.link.mqtt5 or not session.results_dropped:
            session.results_dropped = None
            session.delivered_at = time.monotonic()

    def last_delivered_batch(self) -> int:
        """Returns the number of the journal's row up to which the broker has acknowledged every result."""
        for number, _, _ in chain(self.in_flight.values(), self.intake.outbox):
            return number - 1
        return self.intake.loaded

    def can_send(self) -> bool:
        if self.link.limits.qos:
            return len(self.in_flight) < self.max_in_flight
        return len(self.link.wire.outgoing) < CHUNK_BYTES

    def send(self) -> None:
        self.intake.refill()
        outbox = self.intake.outbox
        if not (outbox and self.session.online and self.link.is_connected() and self.can_send()):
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
        if not self.session.results_dropped:
            self.session.delivered_at = time.monotonic()
