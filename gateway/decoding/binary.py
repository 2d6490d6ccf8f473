"""Packed int16, sample after sample, behind an optional header."""

import struct
from collections.abc import Sequence

import numpy as np

from edge_ml.model import Channel, Contract, clocks
from gateway.decoding.envelope import device_in
from gateway.decoding.payloads import Decoder, Rejected, Samples, refuse_presence
from gateway.decoding.settings import FIELD_TYPES, Decoding


def scale_of(channel: Channel, settings: Decoding) -> float:
    """Returns the value that 1 stands for. The index of a state is not scaled."""
    if channel.states:
        return 1
    if isinstance(settings.scale, dict):
        return settings.scale.get(channel.name, 1)
    return settings.scale


def int16_decoder(settings: Decoding, contract: Contract) -> Decoder:
    order = "<" if settings.byte_order == "little" else ">"
    positions, width = settings.positions(contract.names)
    names = [field.split(":")[0] for field in settings.header]
    header = struct.Struct(order + "".join(FIELD_TYPES[field.split(":")[1]] for field in settings.header))
    scales = np.array([scale_of(channel, settings) for channel in contract.channels], float)
    stateful = [(at, channel) for at, channel in enumerate(contract.channels) if channel.states]

    def decode(topic: str, payload: bytes) -> Sequence[Samples]:
        refuse_presence(payload)
        if len(payload) <= header.size or (len(payload) - header.size) % (2 * width):
            shape = f"a header of {header.size} and samples of {2 * width}"
            raise Rejected("bad_length", f"the payload has {len(payload)} bytes, which is not {shape}")
        fields = dict(zip(names, header.unpack_from(payload), strict=True))
        counts = np.frombuffer(payload, f"{order}i2", offset=header.size).reshape(-1, width)[:, positions]
        for at, channel in stateful:
            if not 0 <= counts[:, at].min() <= counts[:, at].max() < len(channel.states):
                raise Rejected("unknown_state", f'"{channel.name}" is not the index of one of its states')
        t = fields["time"] / clocks.UNITS[settings.time_unit] if settings.time_unit else None
        values = (counts * scales).astype(np.float32).tobytes()
        return (Samples(values, t, fields.get("seq"), device_in(topic, None, settings)),)

    return decode
