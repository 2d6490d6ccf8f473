"""paho's private names, which any of its releases may change, are used in one file."""

import ast
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion

from gateway.mqtt import packets

ROOT = Path(__file__).parents[2]
PACKAGES = ("edge_ml", "firmware_export", "gateway", "sensors_sim", "benchmarks")


def private_names_of_paho():
    objects = Client(CallbackAPIVersion.VERSION2), MQTTMessage(), MQTTMessageInfo(0)
    return {name for each in objects for name in dir(each) if name.startswith("_") and not name.startswith("__")}


def names_used_in(path):
    """Attributes, methods that may override one, and strings that may be given to getattr."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Attribute(attr=name) | ast.FunctionDef(name=name) | ast.Constant(value=str(name)):
                yield name


def test_only_the_link_uses_private_names_of_paho():
    private = private_names_of_paho()
    sources = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    users = [path for path in sources if private.intersection(names_used_in(path))]
    assert users == [ROOT / "gateway" / "mqtt" / "link.py"]


@given(
    st.text(min_size=1, max_size=20),
    st.binary(max_size=20).map(lambda part: part * len(part) ** 2),
    st.integers(0, 2**16 - 1),
    st.booleans(),
)
def test_a_publication_reads_as_it_was_written_and_only_once_it_is_whole(topic, payload, mid, mqtt5):
    data = b"?" + packets.publish(topic, payload, int(mid > 0), mid, mqtt5)
    assert packets.publication(data, *packets.whole_packet(data, 1), mqtt5) == (topic, payload, mid, False, False)
    assert not any(packets.whole_packet(data[:end], 1) for end in (1, 2, 3, len(data) - 1))


@pytest.mark.parametrize(
    ("packet", "fields"),
    [
        (b"\x3b\x07\0\1a\0\5\0x", ("a", b"x", 5, True, True)),
        (b"\x34\x07\0\1a\0\5\0x", None),  # QoS 2
        (b"\x30\x07\0\1a\2\1\1x", None),  # a property
        (b"\x30\x05\0\1\xff\0x", None),  # no UTF-8
        (b"\x30\x03\0\7a", None),  # a topic longer than its packet
        (b"\xd0\0", None),  # PINGRESP
    ],
)
def test_any_unusual_packet_is_left_to_paho(packet, fields):
    assert packets.publication(packet, *packets.whole_packet(packet, 0), mqtt5=True) == fields
