"""From a message's bytes to samples."""

import json
from array import array
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec

from edge_ml.errors import InputError
from edge_ml.model import Channel
from edge_ml.model.names import folded

FLOAT32_LIMIT = 2.0**127


class Rejected(Exception):
    """A message that holds no samples for us: its cause, under which it is counted, and a detail for the log."""


class Samples(msgspec.Struct, gc=False):
    values: bytes
    """Sample after sample, in float32."""
    t: float | None = None
    """The first sample's time in seconds, if the message has one."""
    seq: int | None = None
    """The message's number, if the device counts them."""
    device: str | None = None
    """None for the one that the topic filter's wildcards name."""
    period: float | None = None
    """Seconds from one sample to the next, if the message says."""
    partial: bool = False
    """Whether this is one sample in which some channels are NaN, to be filled by other messages."""


def parse(payload: bytes) -> Any:
    if not payload:
        raise Rejected("empty", "the payload is empty")
    try:
        try:
            return msgspec.json.decode(payload)
        except msgspec.DecodeError:
            return json.loads(payload.decode())  # slower, but it lets a NaN through to be named as one
    except UnicodeDecodeError:
        raise Rejected("not_utf8", "the payload is not UTF-8 text") from None
    except (ValueError, RecursionError):
        raise Rejected("not_json", "the payload is not JSON") from None


def is_number(value: object) -> bool:
    return isinstance(value, float | int) and -FLOAT32_LIMIT < value < FLOAT32_LIMIT


def decode(payload: bytes, channels: Sequence[Channel]) -> Samples:
    """`{"t": 12.34, "ax": 0.1, ...}`, or a block with a list for each channel."""
    message = parse(payload)
    if not isinstance(message, dict):
        raise Rejected("not_an_object", "the payload is not a JSON object")
    try:
        values = [message[channel.name] for channel in channels]
    except KeyError:
        loosely = {folded(key): value for key, value in message.items() if key != "t"}
        if missing := [channel.name for channel in channels if folded(channel.name) not in loosely]:
            raise Rejected("missing_channel", f'the payload has no "{missing[0]}"') from None
        values = [loosely[folded(channel.name)] for channel in channels]
    if isinstance(values[0], list):
        if not all(isinstance(column, list) and 0 < len(column) == len(values[0]) for column in values):
            raise Rejected("ragged_block", "a block's lists are empty or differ in length")
        values = list(chain.from_iterable(zip(*values, strict=True)))
    for at, channel in enumerate(channels):
        if channel.states:
            try:
                values[at :: len(channels)] = map(channel.index_of, values[at :: len(channels)])
            except InputError as error:
                raise Rejected("unknown_state", ascii(str(error))) from None
    if not all(map(is_number, values)):
        raise Rejected("not_a_number", "a value is not a finite number")
    if (t := message.get("t")) is not None and (isinstance(t, bool) or not is_number(t)):
        raise Rejected("bad_time", '"t" is not a number of seconds')
    return Samples(array("f", values).tobytes(), None if t is None else float(t))
