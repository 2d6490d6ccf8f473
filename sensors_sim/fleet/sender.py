"""Publishes a whole fleet's messages with QoS 1 over one connection, each when it is due."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from edge_ml.errors import InputError
from gateway.config import Access
from gateway.mqtt.connection import PATIENCE_SECONDS
from gateway.mqtt.link import FIRST_FAILURE, Link
from sensors_sim.fleet.timeline import Emission

IN_FLIGHT = 500
IN_FLIGHT_BYTES = 2**18
RECONNECT_SECONDS = 0.2
MESSAGES_PER_FLUSH = 128
"""At full speed, the socket is written and read once for this many messages."""


class FleetSender(Link):
    """Publishes without a session at the broker. After a lost connection, it resends what was not acknowledged."""

    def __init__(self, access: Access) -> None:
        super().__init__(access, f"edge-ml-fleet-{time.time_ns() % 16**9:x}", persistent=False)
        self.waiting: dict[int, Emission] = {}
        """Maps packet ids to the messages that the broker has yet to acknowledge."""
        self.room = 0
        """This many messages may be waiting. It is 0 while there is no connection."""
        self.pause = 0.0
        """The sender waits this many seconds before it connects, and none the first time."""
        self.silence = 0.0
        """The sender has waited this many seconds for the broker since its last acknowledgement."""
        self.on_connect = self.connected
        self.on_answer = self.answered

    def connected(self, _client: Any, _data: Any, _flags: Any, reason: Any, properties: Any) -> None:
        if not reason.is_failure:
            self.room = min(IN_FLIGHT, getattr(properties, "ReceiveMaximum", IN_FLIGHT))
            self.waiting = {self.send(each.topic, each.payload): each for each in self.waiting.values()}

    def answered(self, mid: int, reason: int) -> None:
        sent = self.waiting.pop(mid, None)
        self.silence = 0
        if reason >= FIRST_FAILURE and sent:
            raise InputError(
                f"The broker at {self.address} refused a message on {sent.topic}. Check this user's rights."
            )

    def serve(self, seconds: float) -> None:
        """Writes and reads the socket once, waiting up to `seconds`, and connects if there is no connection."""
        began = time.monotonic()
        if self.silence > PATIENCE_SECONDS:
            raise InputError(f"The broker at {self.address} has acknowledged nothing for {PATIENCE_SECONDS} seconds.")
        if not self.exchange(seconds) or self.loop_misc():
            time.sleep(self.pause)
            self.room = 0
            self.pause = RECONNECT_SECONDS
            with suppress(OSError):
                self.open()
        if self.waiting or not self.room:
            self.silence += time.monotonic() - began
        else:
            self.silence = 0

    def play(self, emissions: Iterable[Emission], speed: float, began: float) -> tuple[int, float]:
        """Sends the messages at `speed` times real time from `began`, or at speed 0 as fast as the broker takes them.

        Returns the number of messages, and the most seconds that one was late.
        """
        sent = 0
        late = 0.0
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
                if sent % MESSAGES_PER_FLUSH == 0:
                    self.serve(0)
            while self.waiting:
                self.serve(0.1)
        finally:
            if self.socket():
                self.disconnect()
                self.exchange(0)
        return sent, late
