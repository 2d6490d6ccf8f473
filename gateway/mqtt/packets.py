"""Reads and writes the two MQTT packets that come by the thousand, PUBLISH and PUBACK. paho does the rest."""

import struct
from functools import partial

PUBLISH_KIND = 0x30
PUBACK_KIND = 0x40
DUP = 0x08
QOS_1 = 0x02
RETAIN = 0x01
"""These three flags lie in the first byte of a PUBLISH."""
NO_PROPERTIES = b"\0"
"""MQTT 5 puts this, the length of the properties, before a payload."""
MORE = 0x80
"""A variable byte integer has seven bits to a byte, and this one if more bytes follow."""
MAX_LENGTH_BYTES = 4
PINGREQ = b"\xc0\0"

MessageFields = tuple[str, bytes, int, bool, bool]
"""A message is its topic, payload, packet id (0 for QoS 0), DUP and RETAIN. A plain tuple is the fastest to make."""

puback = partial(struct.Struct(">BBH").pack, PUBACK_KIND, 2)
"""Makes the PUBACK for a packet id. It is the same in MQTT 3.1.1 and 5."""


def publish(topic: str, payload: bytes, qos: int, mid: int, mqtt5: bool) -> bytearray:
    name = topic.encode()
    properties = NO_PROPERTIES if mqtt5 else b""
    body = b"".join((len(name).to_bytes(2), name, mid.to_bytes(2) if qos else b"", properties, payload))
    header = bytearray([PUBLISH_KIND | qos << 1])
    length = len(body)
    while length >= MORE:
        header.append(length % MORE | MORE)
        length //= MORE
    header.append(length)
    return header + body


def whole_packet(data: bytes, at: int) -> tuple[int, int, int] | None:
    """Returns the first byte of the packet at `at`, and where its body starts and ends; None if it is cut off."""
    length = 0
    for count, byte in enumerate(data[at + 1 : at + 1 + MAX_LENGTH_BYTES]):
        length += byte % MORE << 7 * count
        if byte < MORE:
            start = at + 2 + count
            return (data[at], start, start + length) if start + length <= len(data) else None
    return None


def publication(data: bytes, kind: int, start: int, end: int, mqtt5: bool) -> MessageFields | None:
    """Reads a well-formed PUBLISH of QoS 0 or 1 that has no properties. Returns None for any other packet."""
    if kind & ~(DUP | QOS_1 | RETAIN) != PUBLISH_KIND:
        return None
    topic_end = start + 2 + int.from_bytes(data[start : start + 2])
    id_end = topic_end + 2 if kind & QOS_1 else topic_end
    payload_start = id_end + 1 if mqtt5 else id_end
    if payload_start > end or (mqtt5 and data[id_end]):
        return None
    try:
        topic = data[start + 2 : topic_end].decode()
    except UnicodeDecodeError:
        return None
    return topic, data[payload_start:end], int.from_bytes(data[topic_end:id_end]), bool(kind & DUP), bool(kind & RETAIN)
