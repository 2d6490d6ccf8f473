"""Publishes a whole fleet's messages with QoS 1 over one connection, each when it is due."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from paho.mqtt.enums import MQTTErrorCode

from edge_ml.errors import InputError
from gateway.config import Access
from gateway.mqtt.connection import PATIENCE_SECONDS
from gateway.mqtt.link import KEEPALIVE_SECONDS, PUBACK, Link
from sensors_sim.fleet.timeline import Emission

IN_FLIGHT = 500
IN_FLIGHT_BYTES = 2**18
PUBACKS = re.compile(b"(?:\x40\x02..)+", re.DOTALL)


class Sender(Link):
    """It leaves no session at the broker. After a lost connection it sends again what was not acknowledged."""

    def __init__(self, access: Access) -> None:
        super().__init__(access, f"edge-ml-fleet-{time.time_ns() % 16**9:x}")
        self._clean_session = True
        self.waiting: dict[int, Emission] = {}
        self.pause = 0.0  # before connecting
        self.room, self.silence, self.on_connect, self.on_answer = 0, 0.0, self.connected, self.answered

    def connected(self, _client: Any, _data: Any, _flags: Any, reason: Any, properties: Any) -> None:
        if not reason.is_failure:
            self.room = min(IN_FLIGHT, getattr(properties, "ReceiveMaximum", IN_FLIGHT))
            self.waiting = {self.send(each.topic, each.payload): each for each in self.waiting.values()}

    def answered(self, mid: int, reason: int) -> None:
        sent, self.silence = self.waiting.pop(mid, None), 0
        if reason >= 128 and sent:
            raise InputError(
                f"The broker at {self.address} refused a message on {sent.topic}. Check this user's rights."
            )

    def loop_read(self, max_packets: int = 1) -> MQTTErrorCode:
        """paho takes longer to read a PUBACK than a device takes to make a message, so runs of them go past it."""
        incoming = self.wire.incoming
        if self._in_packet["command"] or not (run := PUBACKS.match(incoming.getvalue(), incoming.tell())):
            return super().loop_read(max_packets)
        for _, mid in PUBACK.iter_unpack(self.wire.recv(len(run[0]))):
            self.unanswered.discard(mid)
            self.on_answer(mid, 0)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def serve(self, seconds: float) -> None:
        began = time.monotonic()
        if self.silence > PATIENCE_SECONDS:
            raise InputError(f"The broker at {self.address} has acknowledged nothing for {PATIENCE_SECONDS} seconds.")
        if not self.exchange(seconds) or self.loop_misc():
            time.sleep(self.pause)
            self.room, self.pause = 0, 0.2
            with suppress(OSError):
                self.connect(self.address.host, self.address.port, KEEPALIVE_SECONDS)
        self.silence = self.silence + time.monotonic() - began if self.waiting or not self.room else 0

    def play(self, emissions: Iterable[Emission], speed: float, began: float) -> tuple[int, float]:
        """At `speed` times real time from `began`, or at 0 as fast as the broker takes them.

        Gives the number of messages, and the most seconds that one was late.
        """
        sent, late = 0, 0.0
        try:
            for emission in emissions:
                while speed and (early := began + emission.due / speed - time.monotonic()) > 0:
                    self.serve(min(early, 1))
                while len(self.waiting) >= self.room or len(self.wire.outgoing) > IN_FLIGHT_BYTES:
                    self.serve(0.1)
                self.waiting[self.send(emission.topic, emission.payload)] = emission
                sent += 1
                if speed and early < -late:
                    late = -early
                if not sent % 128:
                    self.serve(0)
            while self.waiting:
                self.serve(0.1)
        finally:
            if self.socket():
                self.disconnect()
                self.exchange(0)
        return sent, late
