"""This module defines the frames that a host and a board exchange. The templates take their numbers from here.

A frame is a kind, a sequence number, its content and a CRC-32, and then a FLAG. Every version keeps that, BEGIN, and
the version as the first byte of a HELLO.
"""

import re
import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

VERSION = 1
FLAG, ESCAPE, FLIPPED = b"\x7e", b"\x7d", 0x20
ESCAPED = FLAG + ESCAPE + b"\n\r\x11\x13"
"""Each of these is sent as an ESCAPE, and itself with the bit FLIPPED."""
FRAME_BYTES = 52
"""The host's frames take no more on the wire. That leaves room in a 64-byte buffer for the FLAGs that ask again."""
ID_DIGITS = 16
IDLE_TIMINGS = 256
FORMS = ("size", "speed", "fastest")
HELLO = struct.Struct(f"<B{ID_DIGITS}s???BIII")
"""These are the version and the fields of a `Hello`. The chip's name follows them."""


class Kind(IntEnum):
    BEGIN = ord("B")
    """The host starts a recording."""
    COUNTS = ord("C")
    """The host sends its next counts, up to the end of a window at most."""
    RESET = ord("R")
    """The board has had no BEGIN since it started."""
    HELLO = ord("H")
    TAKEN = ord("T")
    """The board took counts that completed no window."""
    ANSWER = ord("A")
    """The board gives the ticks of a window or hop, those of the slowest feed so far, and then the model's integers."""


class Frame(NamedTuple):
    kind: int
    sequence: int
    content: bytes = b""


class Hello(NamedTuple):
    """This is what a board says of itself."""

    model_id: str
    """It holds the first digits of the id."""
    streams: bool
    results: bool
    """If this is false, an answer holds the prediction without the rest of the result."""
    levels: bool
    optimize: str
    ticks_per_second: int
    idle_ticks: float
    """The board takes this long to time nothing."""
    cpu_hz: int
    chip: str


def encoded(frame: Frame) -> bytes:
    body = bytes([frame.kind, frame.sequence]) + frame.content
    body += zlib.crc32(body).to_bytes(4, "little")
    return re.sub(b"[%s]" % re.escape(ESCAPED), lambda found: ESCAPE + bytes([found[0][0] ^ FLIPPED]), body) + FLAG


def decoded(between_flags: bytes) -> Frame | None:
    """Returns the frame, or None for damaged bytes or text."""
    body = re.sub(re.escape(ESCAPE) + b"(.)", lambda found: bytes([found[1][0] ^ FLIPPED]), between_flags, flags=re.S)
    if len(body) < 6 or zlib.crc32(body[:-4]) != int.from_bytes(body[-4:], "little"):
        return None
    return Frame(body[0], body[1], body[2:-4])


def hello_in(content: bytes) -> Hello | None:
    """Returns what a HELLO says, or None if it is of another version."""
    if len(content) < HELLO.size:
        return None
    version, digits, streams, results, levels, form, ticks_per_second, idle_ticks, cpu_hz = HELLO.unpack_from(content)
    if version != VERSION or form >= len(FORMS):
        return None
    model_id, chip = printable(digits), printable(content[HELLO.size :])
    idle_ticks /= IDLE_TIMINGS
    return Hello(model_id, streams, results, levels, FORMS[form], ticks_per_second, idle_ticks, cpu_hz, chip)


def printable(text: bytes) -> str:
    """Returns a board's text as one line that is safe in a terminal."""
    return re.sub(rb"[^ -~]", b"?", b" ".join(text.split())).decode()
