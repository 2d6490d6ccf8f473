"""The gateway's life on the broker: receive a batch, commit it, acknowledge it, publish from the outbox."""

import json
import logging
import select
import socket
import time
from collections import Counter
from pathlib import Path
from threading import Event
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from edge_ml.errors import InputError
from firmware_export.engines import Runner
from gateway import topics
from gateway.classifier import Classifier, Message
from gateway.journal import Journal

log = logging.getLogger(__name__)

BATCH_MESSAGES = 256
RESULTS_IN_FLIGHT = 20
RETRY_SECONDS = 0.1, 2.0
DRAIN_SECONDS = 5
REPORT_SECONDS = 600


class Gateway:
    """One thread runs both paho and the model, so an error can never leave a deaf client behind."""

    def __init__(self, runner: Runner, broker: topics.Address, topic_filter: str, name: str, state: Path) -> None:
        topics.check_filter(topic_filter)
        topics.check_level(name)
        if topic_filter.startswith("$share/") and runner.interface.contract.window > 1:
            raise InputError(
                "A shared subscription deals one device's samples to several gateways, which breaks windows."
            )
        self.broker, self.topic_filter, self.status = broker, topic_filter, topics.STATUS.format(name)
        self.matching = topic_filter.split("/", 2)[-1] if topic_filter.startswith("$share/") else topic_filter
        self.journal = Journal(state)
        streams = self.journal.streams(json.dumps(runner.interface.contract.names))
        self.classifier = Classifier(runner, self.matching, streams)
        self.inbox: list[MQTTMessage] = []
        self.in_flight: dict[int, int] = {}
        """For each message id that awaits its acknowledgement, the result's number in the outbox."""
        self.delivered: list[int] = []
        self.published = 0
        self.client = client = Client(CallbackAPIVersion.VERSION2, self.journal.client_id, False, manual_ack=True)
        client.will_set(self.status, "offline", qos=1, retain=True)
        client.on_connect, client.on_subscribe, client.on_publish = self.connected, self.subscribed, self.acknowledged
        client.on_message = lambda _client, _data, message: self.inbox.append(message)

    def connected(self, _client: Client, _data: Any, _flags: Any, reason: ReasonCode, _properties: Any) -> None:
        if reason.is_failure and reason != "Server unavailable":
            raise InputError(f"The broker at {self.broker} refused the connection: {reason}.")
        self.client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
        if (earlier := self.journal.setting("topic")) not in (None, self.topic_filter):
            self.client.unsubscribe(str(earlier))
        self.client.subscribe(self.topic_filter, qos=1)

    def subscribed(self, _client: Client, _data: Any, _id: int, reasons: list[ReasonCode], _properties: Any) -> None:
        if reasons[0].is_failure:
            raise InputError(f"The broker at {self.broker} refused the subscription to {self.topic_filter}.")
        self.journal.remember("topic", self.topic_filter)
        self.client.publish(self.status, "online", qos=1, retain=True)
        log.info("Online: %s at %s, with QoS %d", self.topic_filter, self.broker, reasons[0].value)

    def acknowledged(self, _client: Client, _data: Any, message_id: int, _reason: ReasonCode, _properties: Any) -> None:
        if message_id in self.in_flight:
            self.delivered.append(self.in_flight.pop(message_id))

    def receive(self) -> bool:
        """Wait a moment for traffic, then read what is there, up to a batch. False once the connection is lost."""
        code = self.client.loop(timeout=0.2)
        while code == MQTTErrorCode.MQTT_ERR_SUCCESS and len(self.inbox) < BATCH_MESSAGES:
            if not (link := self.client.socket()) or not select.select([link], [], [], 0)[0]:
                break
            code = self.client.loop_read()
        return code == MQTTErrorCode.MQTT_ERR_SUCCESS

    def step(self) -> bool:
        alive, classifier, now = self.receive(), self.classifier, time.time()
        if self.inbox or self.delivered:
            ours = [
                m
                for m in self.inbox
                if not m.topic.startswith("edge-ml/") and topic_matches_sub(self.matching, m.topic)
            ]
            results = list(classifier.results(Message(m.topic, bytes(m.payload), now, m.retain) for m in ours))
            self.journal.commit(results, {d: classifier.streams.get(d) for d in classifier.changed}, self.delivered)
            for message in self.inbox * alive:  # a message id means nothing on a later connection
                self.client.ack(message.mid, message.qos)
            self.inbox, self.delivered, classifier.changed = [], [], set()
        if self.client.is_connected():
            for number, topic, payload in self.journal.outbox(self.published, RESULTS_IN_FLIGHT - len(self.in_flight)):
                self.in_flight[self.client.publish(topic, payload, qos=1).mid] = self.published = number
        return alive

    def connect(self, stop: Event) -> None:
        pause, longest = RETRY_SECONDS
        while not stop.is_set():
            try:
                self.client.connect(*self.broker, keepalive=30)
                return
            except OSError as error:
                if pause == RETRY_SECONDS[0]:
                    log.warning(
                        "No broker at %s: %s. Trying again until there is one.", self.broker, error.strerror or error
                    )
            stop.wait(pause := min(1.5 * pause, longest))

    def run(self, stop: Event) -> Counter[str]:
        """Serve until `stop` is set, then deliver what is left and say goodbye. Gives the counts."""
        reported = time.monotonic()
        while not stop.is_set():
            self.connect(stop)
            while not stop.is_set() and self.step():
                if time.monotonic() > reported + REPORT_SECONDS:
                    reported = time.monotonic()
                    log.info("So far: %s", json.dumps(self.classifier.counts))
            if not stop.is_set():
                log.warning("Lost the connection to %s.", self.broker)
                stop.wait(RETRY_SECONDS[0] * 5)
        if self.client.is_connected():
            goodbye = self.client.publish(self.status, "offline", qos=1, retain=True)
            deadline = time.monotonic() + DRAIN_SECONDS
            while self.step() and (self.in_flight or not goodbye.is_published()) and time.monotonic() < deadline:
                pass
            self.client.disconnect()
        self.journal.db.close()
        return self.classifier.counts
