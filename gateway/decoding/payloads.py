"""Holds what all decoders share: samples, rejections, and the reading of JSON, values and units."""

import json
import math
import re
from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import msgspec

from edge_ml.errors import InputError
from edge_ml.model import Channel, Contract
from edge_ml.model.contract import RATE_TOLERANCE
from edge_ml.model.names import NO_VALUE, folded
from edge_ml.model.units import units_agree
from gateway.mqtt.topics import MAX_DEVICE_NAME

MAX_PAYLOAD_BYTES = 2**20
FLOAT32_LIMIT = 2.0**127
SEQ_LIMIT = 2**53
"""JSON's numbers are exact below this."""
MAX_NESTING = 32
STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
PRESENCE = (b"online", b"offline", b"Online", b"Offline")
SWITCHED = {"on": 1, "off": 0, "true": 1, "false": 0}
QUOTED_NUMBER = re.compile(r"\s*[-+]?(\d++(\.\d*+)?|\.\d++)([eE][-+]?\d+)?\s*")
STRING_OR_NO_NUMBER = re.compile(rb"(%s)|[-+]?\b(?i:nan|inf|infinity|ovf)\b" % STRING.pattern, re.DOTALL)
"""Matches a string, or what printf and Arduino's print write for a float that has no digits."""


class Rejected(Exception):
    """A decoder raises this, with a cause and a detail, for a message that holds no samples for us."""

    @property
    def cause(self) -> str:
        """The rejection is counted under this name."""
        return str(self.args[0])

    @property
    def detail(self) -> str:
        """The log describes the rejection in these words."""
        return str(self.args[1])


class Samples(msgspec.Struct, gc=False):
    values: bytes
    """The values lie sample after sample, in float32. In a log of changes, an infinite one is unavailable."""
    t: float | None = None
    """This is the first sample's time in seconds, if the message has one."""
    seq: int | None = None
    """This is the message's sequence number, if the device counts them."""
    device: str | None = None
    """None stands for the device that the topic filter's wildcards name."""
    period: float | None = None
    """The samples are this many seconds apart, if the message says so."""
    partial: bool = False
    """Says whether this is one sample in which some channels are NaN, to be filled by other messages."""
    ago: float = 0.0
    """Where there is no `t`, the first sample was taken this many seconds before the message arrived."""
    ticks: int | float | None = None
    """`t` was read from this number, if nothing states its unit. The stream may then correct or supply `t`."""
    cycle: int = 0
    """A time of day starts again after this many seconds, and the stream then lets `t` run on. Other times have 0."""


Decoder = Callable[[str, bytes], Sequence[Samples]]
"""Turns a topic and a payload into samples, by device and then by time, or raises `Rejected`. It keeps no state."""


def payload_too_large() -> Rejected:
    return Rejected("too_large", f"the payload has over {MAX_PAYLOAD_BYTES:,} bytes")


def check_device_name(device: str) -> None:
    if len(device) > MAX_DEVICE_NAME:
        raise Rejected("long_name", f"the device's name has over {MAX_DEVICE_NAME} characters")


def refuse_presence(payload: bytes) -> None:
    if payload in PRESENCE:
        raise Rejected("not_data", "it says whether a device is online")


def check_nesting(payload: bytes) -> None:
    if payload.count(b"[") + payload.count(b"{") > MAX_NESTING:
        brackets = STRING.sub(b"", payload).translate(None, NOT_BRACKETS)
        if MAX_NESTING + 1 in accumulate(1 if bracket in b"[{" else -1 for bracket in brackets):
            raise Rejected("too_deep", f"the payload is nested more than {MAX_NESTING} deep")


def parse(payload: bytes) -> Any:
    if not payload:
        raise Rejected("empty", "the payload is empty")
    refuse_presence(payload)
    check_nesting(payload)
    try:
        try:
            return msgspec.json.decode(payload)
        except msgspec.DecodeError:
            # Slower, but a NaN gets through. It matters only in a channel, where it is then named as the cause.
            with_nans = STRING_OR_NO_NUMBER.sub(lambda found: found[1] or b"NaN", payload)
            return json.loads(with_nans.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Rejected("not_utf8", "the payload is not UTF-8 text") from None
    except ValueError:
        raise Rejected("not_json", "the payload is not JSON") from None


def is_number(value: object) -> bool:
    return isinstance(value, float | int) and -FLOAT32_LIMIT < value < FLOAT32_LIMIT


def number_for(value: Any, channel: Channel) -> float:
    if channel.states:
        try:
            return channel.index_of(value)
        except InputError as error:
            raise Rejected("unknown_state", ascii(str(error))) from None
    number: float = value
    if isinstance(value, str):
        number = float(value) if QUOTED_NUMBER.fullmatch(value) else SWITCHED.get(value.lower(), math.nan)
    if not is_number(number):
        raise Rejected("not_a_number", f'"{channel.name}" is {value!a:.40}, which is not a finite number')
    return number


def packed(rows: Sequence[Sequence[Any]], channels: Sequence[Channel]) -> bytes:
    return array("f", [number_for(*pair) for row in rows for pair in zip(row, channels, strict=True)]).tobytes()


def reading_for(value: Any, channel: Channel) -> float:
    """Does the work of `number_for` in a log of changes, where a word such as "unavailable" gives infinity."""
    try:
        return number_for(value, channel)
    except Rejected:
        if folded(str(value)) in NO_VALUE:
            return math.inf
        raise


def one_sample(row: Sequence[Any], contract: Contract) -> Samples:
    """Packs one row, in which None stands for a channel that the message lacks."""
    read = reading_for if contract.hold_seconds else number_for
    values = [math.nan if v is None else read(v, channel) for v, channel in zip(row, contract.channels, strict=True)]
    return Samples(array("f", values).tobytes(), partial=None in row)


def wrong_unit(stated: object, channel: Channel) -> Rejected:
    return Rejected("wrong_unit", f'"{channel.name}" is in {stated!a:.40}, and the model takes {channel.unit}')


def check_unit(stated: object, channel: Channel) -> None:
    if stated and stated != channel.unit and not units_agree(str(stated), channel.unit):
        raise wrong_unit(stated, channel)


def check_period(period: float, contract: Contract) -> None:
    """Checks the rate of a message that has no absolute time, as its stream could not."""
    needs_its_rate = contract.window > 1 and not contract.hold_seconds
    if needs_its_rate and contract.rate_hz and abs(period * contract.rate_hz - 1) > RATE_TOLERANCE:
        raise Rejected("wrong_rate", f"samples are {period:g} s apart, and the model is for {contract.rate_hz:g} Hz")
