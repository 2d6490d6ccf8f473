"""Decodes the default payloads fast: one call parses and checks them, and puts their channels in order."""

import struct
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from edge_ml.model import Channel, Contract
from edge_ml.time.clocks import UNIX_SECONDS
from gateway.decoding.payloads import FLOAT32_LIMIT, SEQ_LIMIT, Decoder, Samples, check_nesting
from gateway.decoding.settings import Decoding
from gateway.decoding.timestamps import Stamp, TimeFinder, from_number

Number = Annotated[float, msgspec.Meta(gt=-FLOAT32_LIMIT, lt=FLOAT32_LIMIT)]
Ticks = Annotated[int, msgspec.Meta(gt=-(2**63), lt=2**63 - 1)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=SEQ_LIMIT)]


def is_plain_channel(channel: Channel) -> bool:
    """Returns whether a channel holds numbers, under a name that msgspec can take as a field's."""
    needs_escapes = not channel.name.isprintable() or set(channel.name) & set('"\\')
    return not (channel.states or needs_escapes or channel.name in ("t", "seq"))


def interleaved(columns: list[list[float]]) -> bytes:
    """Packs columns sample after sample, in float32. Columns of different lengths raise ValueError."""
    flat = [0.0] * (len(columns) * len(columns[0]))
    for at, column in enumerate(columns):
        flat[at :: len(columns)] = column
    return struct.pack(f"{len(flat)}f", *flat)


def plain_decoder(contract: Contract, otherwise: Decoder) -> Decoder:
    """Decodes a row or a block of exactly the model's channels, and leaves any other message to `otherwise`."""
    if not all(map(is_plain_channel, contract.channels)):
        return otherwise
    keys = {f"c{at}": name for at, name in enumerate(contract.names)}
    fields: list[Any] = [(key, Number | list[Number]) for key in keys]
    fields += [
        ("t", Ticks | Number | None, None),
        ("seq", Count | None, None),
    ]
    parse, parse_among_others = (
        msgspec.json.Decoder(msgspec.defstruct("Row", fields, rename=keys, gc=False, forbid_unknown_fields=bare)).decode
        for bare in (True, False)
    )
    pack_row = struct.Struct(f"{len(keys)}f").pack
    astuple = msgspec.structs.astuple
    parse_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
    times = TimeFinder(Decoding(), contract.names)
    latest_seconds = UNIX_SECONDS[1]

    def time_under_another_key(payload: bytes) -> Stamp:
        unread = parse_keys(payload)
        return times.best([(key, msgspec.json.decode(unread[name])) for name, key in times.keys_in(unread).items()])

    def decode(topic: str, payload: bytes) -> Sequence[Samples]:
        try:
            t, cycle = None, 0
            try:
                *values, ticks, seq = astuple(parse(payload))
            except msgspec.ValidationError:
                check_nesting(payload)
                *values, ticks, seq = astuple(parse_among_others(payload))
                if ticks is None:
                    t, ticks, cycle = time_under_another_key(payload)
                else:
                    t = from_number(ticks, "t", None).t
            else:
                if ticks is not None:
                    t = float(ticks) if ticks < latest_seconds else from_number(ticks, "t", None).t
            if type(values[0]) is float:
                return (Samples(pack_row(*values), t, seq, ticks=ticks, cycle=cycle),)
            if values[0]:
                return (Samples(interleaved(values), t, seq, ticks=ticks, cycle=cycle),)
        except (ValueError, TypeError, struct.error, msgspec.DecodeError):
            pass
        return otherwise(topic, payload)

    return decode
