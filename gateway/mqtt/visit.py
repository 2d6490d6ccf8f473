"""Makes short connections beside a gateway's own, to ask the broker what that one cannot. They leave no session."""

import secrets
import time
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from gateway.config import Access
from gateway.mqtt.link import Link

ANSWER_SECONDS = 3
"""A visit waits this long for each of the broker's answers."""
POLL_SECONDS = 0.05


class Visit(Link):
    def __init__(self, access: Access) -> None:
        super().__init__(access, f"edgeml{secrets.token_hex(8)}", persistent=False)
        self.reason: ReasonCode | None = None
        """The broker gave this answer to the last login."""
        self.properties: Any = None
        """An MQTT 5 broker stated these with that answer."""
        self.granted: list[ReasonCode] = []
        self.messages: list[MQTTMessage] = []
        self.on_connect = self.connected
        self.on_subscribe = lambda _link, _data, _id, reasons, _properties: self.granted.extend(reasons)
        self.on_message = lambda _link, _data, message: self.messages.append(message)

    def connected(self, _link: Any, _data: Any, _flags: Any, reason: ReasonCode, properties: Any) -> None:
        self.reason = reason
        self.properties = properties

    def wait(self, condition: Callable[[], object], seconds: float = ANSWER_SECONDS) -> bool:
        """Serves the connection until the condition holds, and returns False at a timeout or a disconnect."""
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline and self.exchange(POLL_SECONDS):
            pass
        return bool(condition())

    def log_in(self) -> bool:
        """Returns whether the broker took the login. Raises OSError if it cannot be reached."""
        self.leave()
        self.reason = None
        self.granted = []
        self.messages = []
        self.open()
        self.wait(lambda: self.reason is not None)
        return self.is_connected()

    def leave(self) -> None:
        """Disconnects in order, so that the broker drops any will."""
        if self.socket():
            self.disconnect()
