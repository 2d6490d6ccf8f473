"""Connects to a broker by paho, with no thread of its own, on a socket that is read and written in large pieces.

This is the only file that may use paho's private names. They are why paho's version has an upper bound.
"""

import logging
import os
import select
import socket
import ssl
import time
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edge_ml.errors import InputError
from gateway.config import Access
from gateway.mqtt import packets, topics

log = logging.getLogger(__name__)

PASSWORD_VARIABLE = "EDGE_ML_MQTT_PASSWORD"
MAX_LOGIN_BYTES = 2**16 - 1
CHUNK_BYTES = 2**16
KEEPALIVE_SECONDS = 60
SESSION_SECONDS = 30 * 24 * 3600
RECEIVE_MAXIMUM = 200
OWN_IN_FLIGHT = 5
"""This much of the broker's Receive Maximum is reserved for `publish`; `send` may use the rest."""
SUCCESS = 0
FIRST_FAILURE = 0x80
"""MQTT 5 reason codes from this one up are refusals."""
NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@dataclass(frozen=True)
class BrokerLimits:
    """Holds what a broker allows, as far as a gateway needs it."""

    qos: int = 1
    retain: bool = True
    keepalive: int = KEEPALIVE_SECONDS


def set_credentials(client: Client, access: Access) -> None:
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
    # From Python 3.13 on, this flag refuses a CA that states no key usage, as in `man mosquitto-tls`.
    # The chain and the host's name are verified without it too.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    client.tls_set_context(context)


class Buffered:
    """Wraps a socket, so that it reads or writes many packets in one system call.

    By itself, paho makes three calls to read a packet and one to write it.
    """

    def __init__(self, wire: Any) -> None:
        self.wire = wire
        self.incoming = BytesIO()
        self.outgoing = bytearray()
        self.unread = 0
        """paho has yet to read this many bytes of `incoming`."""
        self.ended = False
        self.owes_ack = False
        """It is true if nothing was sent since the last read, so TCP's acknowledgement of that may be delayed."""
        self.heard = time.time()
        """A read last gave anything at this Unix time."""
        self.error = ""
        """Says why the connection ended, in OpenSSL's or the system's words."""
        self.fileno = wire.fileno
        self.setblocking = wire.setblocking
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def fill(self) -> None:
        try:
            chunk = self.wire.recv(CHUNK_BYTES)
        except NOT_NOW:
            return
        except OSError as error:
            chunk = b""
            self.error = getattr(error, "reason", None) or error.strerror or ""
        self.incoming = BytesIO(chunk)
        self.unread = len(chunk)
        self.ended = not chunk
        if chunk:
            self.heard = time.time()
            self.owes_ack = True

    def hurry(self) -> None:
        """Sends TCP's delayed acknowledgement now, where the system can.

        By default mosquitto holds its next messages back until it has that (Nagle's algorithm). A delay of 40 ms would
        limit a gateway to 500 messages a second.
        """
        if self.owes_ack and hasattr(socket, "TCP_QUICKACK"):
            self.owes_ack = False
            self.wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def recv(self, count: int) -> bytes:
        if data := self.incoming.read(count):
            self.unread -= len(data)
        elif not self.ended:
            raise BlockingIOError
        return data

    def skip(self, count: int) -> None:
        self.incoming.seek(count, os.SEEK_CUR)
        self.unread -= count

    def send(self, data: bytes) -> int:
        self.outgoing += data
        return len(data)

    def flush(self) -> None:
        try:
            while self.outgoing:
                del self.outgoing[: self.wire.send(self.outgoing)]
                self.owes_ack = False
        except NOT_NOW:
            pass
        except OSError:  # the next read tells why
            self.outgoing.clear()

    def close(self) -> None:
        self.flush()
        self.wire.close()


class Link(Client):
    """This MQTT client acknowledges no message until `acknowledge` is called.

    paho's bookkeeping for a published message costs more than classifying a window, so `send` bypasses it.
    """

    wire: Buffered
    on_answer: Callable[[int, int], None]
    """The link calls this with the packet id and the reason code of each PUBACK for `send`."""
    on_sample: Callable[[packets.MessageFields], None] | None = None
    """If it is set, most messages on others' topics go to it, in order with the rest, which go to `on_message`."""
    on_pong: Callable[[], None] | None = None
    """The link calls this with each answer to a ping, in order with the messages."""
    idle_seconds = 0.0
    """The link has spent this long waiting for input."""

    def __init__(self, access: Access, client_id: str, persistent: bool = True) -> None:
        """With `persistent`, the broker keeps the session, and queues its messages, while the client is away."""
        self.address = topics.parse_broker(access.broker)
        self.persistent = persistent
        self.limits = BrokerLimits()
        self.mqtt5 = access.protocol != "3.1.1"
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self.mqtt5 else not persistent,
            protocol=MQTTProtocolVersion.MQTTv5 if self.mqtt5 else MQTTProtocolVersion.MQTTv311,
            manual_ack=True,
        )
        self.max_inflight_messages_set(OWN_IN_FLIGHT)
        self.unanswered: set[int] = set()
        """The packet ids from `send` that have had no PUBACK yet."""
        set_credentials(self, access)

    @property
    def reports_refusals(self) -> bool:
        """Says whether the broker's acknowledgement says if it refuses a publication."""
        return self.mqtt5 and self.limits.qos > 0

    def _create_socket(self) -> Any:
        self.wire = Buffered(super()._create_socket())
        self.unanswered = set()
        return self.wire

    def open(self) -> None:
        settings: dict[str, Any] = {}
        if self.mqtt5 and self.persistent:
            properties: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = SESSION_SECONDS
            properties.ReceiveMaximum = RECEIVE_MAXIMUM
            settings = {"clean_start": False, "properties": properties}
        self.connect(self.address.host, self.address.port, self.limits.keepalive, **settings)

    def acknowledge(self, mids: list[int]) -> None:
        """Queues a PUBACK, which is the same in MQTT 3.1.1 and 5, for each packet id. Id 0 is QoS 0, and needs none."""
        self.wire.outgoing += b"".join([packets.puback(mid) for mid in mids if mid])

    def flush(self) -> None:
        if self.want_write():
            self.loop_write()
        if self.socket():
            self.wire.flush()

    def ping(self) -> None:
        self.wire.outgoing += packets.PINGREQ

    def rest(self, seconds: float) -> None:
        if self.socket():
            self.wire.hurry()
        time.sleep(seconds)
        self.idle_seconds += seconds

    def send(self, topic: str, payload: bytes, qos: int = 1) -> int:
        """Publishes and returns the packet id, or 0 for QoS 0. Unlike `publish`, it keeps no copy to send again.

        A message of QoS 2 is only offered: its PUBREC goes to `on_answer`, and no PUBREL follows.
        """
        mid = self._mid_generate() if qos else 0
        self.wire.outgoing += packets.publish(topic, payload, qos, mid, self.mqtt5)
        if qos:
            self.unanswered.add(mid)
        return mid

    def read_common_packets(self) -> None:
        """Takes samples and the PUBACKs for `send`, faster than paho would, and leaves it the first other packet."""
        if self._in_packet["command"]:  # paho is in the middle of a packet
            return
        wire = self.wire
        data = wire.incoming.getvalue()
        at = began = wire.incoming.tell()
        while packet := packets.whole_packet(data, at):
            kind, start, end = packet
            if kind == packets.PUBACK_KIND and (mid := int.from_bytes(data[start : start + 2])) in self.unanswered:
                self.unanswered.remove(mid)
                self.on_answer(mid, data[start + 2] if end > start + 2 else SUCCESS)
            elif self.on_sample and (fields := packets.publication(data, kind, start, end, self.mqtt5)):
                if fields[0].startswith(topics.OURS):  # these may have callbacks of their own
                    break
                self.on_sample(fields)
            else:
                break
            at = end
        if at > began:
            wire.skip(at - began)
            self._last_bytes_received = time.monotonic()

    def _handle_pubackcomp(self, cmd: Any) -> MQTTErrorCode:
        packet = self._in_packet["packet"]
        if (mid := int.from_bytes(packet[:2])) not in self.unanswered:
            return super()._handle_pubackcomp(cmd)
        self.unanswered.remove(mid)
        self.on_answer(mid, packet[2] if len(packet) > 2 else SUCCESS)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _handle_pingresp(self) -> MQTTErrorCode:
        if self.on_pong:
            self.on_pong()
        return super()._handle_pingresp()

    def _handle_pubrec(self) -> MQTTErrorCode:
        if int.from_bytes(self._in_packet["packet"][:2]) in self.unanswered:
            return self._handle_pubackcomp("PUBREC")
        return super()._handle_pubrec()

    def exchange(self, seconds: float) -> bool:
        """Sends what is queued, waits up to `seconds` for input, and runs the callbacks for one chunk of it.

        Returns False once the connection is lost.
        """
        if not self.socket():
            return False
        wire = self.wire
        if self.want_write():
            self.loop_write()
        wire.flush()
        if seconds and self.socket() and not (self.address.tls and wire.wire.pending()):
            wire.hurry()
            began = time.monotonic()
            select.select([wire], [wire] if wire.outgoing else [], [], seconds)
            self.idle_seconds += min(seconds, time.monotonic() - began)
        wire.fill()
        while wire.unread or wire.ended:
            self.read_common_packets()
            if (wire.unread or wire.ended) and self.loop_read():
                return False
        return True
