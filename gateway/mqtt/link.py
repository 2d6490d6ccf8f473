"""The connection to a broker: paho with no thread of its own, on a socket that is read and written in large pieces."""

import logging
import os
import select
import socket
import ssl
import struct
from codecs import BOM_UTF8
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edge_ml.errors import InputError
from gateway.config import Access
from gateway.mqtt import topics

log = logging.getLogger(__name__)

PASSWORD_VARIABLE = "EDGE_ML_MQTT_PASSWORD"
MAX_LOGIN_BYTES = 2**16 - 1
CHUNK_BYTES = 2**16
KEEPALIVE_SECONDS = 60
SESSION_SECONDS = 30 * 24 * 3600
RECEIVE_MAXIMUM = 200
OWN_IN_FLIGHT = 5
"""How much of the broker's Receive Maximum is left to `publish`."""
PUBACK = struct.Struct(">HH")
NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


def admit(client: Client, access: Access) -> None:
    """Gives a client its login and, for mqtts, TLS that verifies the broker."""
    password = os.fsencode(os.environ.get(PASSWORD_VARIABLE, ""))
    if access.password_file:
        password = Path(access.password_file).read_bytes().removeprefix(BOM_UTF8).rstrip(b"\r\n")
    if max(len(password), len(os.fsencode(access.username or ""))) > MAX_LOGIN_BYTES:
        raise InputError(f"In MQTT, a username or a password has at most {MAX_LOGIN_BYTES:,} bytes.")
    if access.username:
        client.username_pw_set(access.username, password or None)  # type: ignore[arg-type]
    elif access.password_file:
        raise InputError("A password needs a --username.")
    if not topics.parse_broker(access.broker).tls:
        if access.ca_file or access.cert_file or access.key_file:
            raise InputError("Certificates are for TLS. Write the broker as mqtts://HOST:PORT.")
        return
    if access.key_file and not access.cert_file:
        raise InputError("A --key-file needs its --cert-file.")
    try:
        context = ssl.create_default_context(cafile=access.ca_file)
        if access.cert_file:
            context.load_cert_chain(access.cert_file, access.key_file, password="")
    except OSError as error:
        files = ", ".join(filter(None, (access.ca_file, access.cert_file, access.key_file)))
        raise InputError(
            f"Cannot use {files}: {error.strerror}. They are PEM files, and the key has no passphrase."
        ) from None
    client.tls_set_context(context)


class Buffered:
    """paho makes three system calls to read a packet and one to write it. Here each is one for many packets."""

    def __init__(self, wire: Any) -> None:
        self.wire, self.incoming, self.outgoing = wire, BytesIO(), bytearray()
        self.unread, self.ended, self.error = 0, False, ""
        self.fileno, self.setblocking = wire.fileno, wire.setblocking
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def fill(self) -> None:
        try:
            chunk = self.wire.recv(CHUNK_BYTES)
        except NOT_NOW:
            return
        except OSError as error:
            chunk, self.error = b"", getattr(error, "reason", None) or error.strerror or ""
        self.incoming, self.unread, self.ended = BytesIO(chunk), len(chunk), not chunk

    def recv(self, count: int) -> bytes:
        if data := self.incoming.read(count):
            self.unread -= len(data)
        elif not self.ended:
            raise BlockingIOError
        return data

    def send(self, data: bytes) -> int:
        self.outgoing += data
        return len(data)

    def flush(self) -> None:
        try:
            while self.outgoing:
                del self.outgoing[: self.wire.send(self.outgoing)]
        except NOT_NOW:
            pass
        except OSError:  # the next read tells why
            self.outgoing.clear()

    def close(self) -> None:
        self.flush()
        self.wire.close()


class Link(Client):
    """A persistent session, in which nothing is acknowledged until `acknowledge` is called.

    paho's bookkeeping for a published message costs more than classifying a window, so results go past it.
    """

    wire: Buffered
    on_answer: Callable[[int, int], None]
    """Is given the packet id and the reason code of each PUBACK for `send`."""

    def __init__(self, access: Access, client_id: str) -> None:
        self.five, self.address = access.protocol != "3.1.1", topics.parse_broker(access.broker)
        version = MQTTProtocolVersion.MQTTv5 if self.five else MQTTProtocolVersion.MQTTv311
        super().__init__(
            CallbackAPIVersion.VERSION2, client_id, None if self.five else False, protocol=version, manual_ack=True
        )
        self.max_inflight_messages_set(OWN_IN_FLIGHT)
        self.unanswered: set[int] = set()
        admit(self, access)

    def _create_socket(self) -> Any:
        self.wire, self.unanswered = Buffered(super()._create_socket()), set()
        return self.wire

    def open(self) -> None:
        settings: dict[str, Any] = {}
        if self.five:
            properties: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval, properties.ReceiveMaximum = SESSION_SECONDS, RECEIVE_MAXIMUM
            settings = {"clean_start": False, "properties": properties}
        self.connect(self.address.host, self.address.port, KEEPALIVE_SECONDS, **settings)

    def acknowledge(self, mids: list[int]) -> None:
        """A PUBACK is the same four bytes in MQTT 3.1.1 and 5."""
        self.wire.outgoing += b"".join([PUBACK.pack(0x4002, mid) for mid in mids if mid])

    def send(self, topic: str, payload: bytes) -> int:
        """Publishes with QoS 1 and gives the packet id. Unlike `publish`, it keeps no copy to send again."""
        name, mid, header = topic.encode(), self._mid_generate(), bytearray(b"\x32")
        body = b"".join((len(name).to_bytes(2), name, mid.to_bytes(2), b"\0" * self.five, payload))
        length = len(body)
        while length > 127:
            header.append(length & 127 | 128)
            length >>= 7
        header.append(length)
        self.wire.outgoing += header + body
        self.unanswered.add(mid)
        return mid

    def _handle_pubackcomp(self, cmd: Any) -> MQTTErrorCode:
        packet = self._in_packet["packet"]
        if (mid := int.from_bytes(packet[:2])) not in self.unanswered:
            return super()._handle_pubackcomp(cmd)
        self.unanswered.remove(mid)
        self.on_answer(mid, packet[2] if len(packet) > 2 else 0)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def exchange(self, seconds: float) -> bool:
        """Sends what waits, and hands on one chunk of what has come or comes in time. False once the link is lost."""
        if not self.socket():
            return False
        wire = self.wire
        if self.want_write():
            self.loop_write()
        wire.flush()
        if seconds and self.socket() and not (self.address.tls and wire.wire.pending()):
            select.select([wire], [wire] if wire.outgoing else [], [], seconds)
        wire.fill()
        while wire.unread or wire.ended:
            if self.loop_read():
                return False
        return True
