"""Decodes packed int16 samples, behind an optional header."""

import struct
from collections.abc import Sequence

import numpy as np

from edge_ml.model import Contract
from edge_ml.time import clocks
from gateway.decoding.envelope import device_in
from gateway.decoding.payloads import Decoder, Rejected, Samples, refuse_presence
from gateway.decoding.settings import FIELD_TYPES, Decoding, by_channel


def scales_of(contract: Contract, settings: Decoding) -> list[float]:
    """Returns the value that 1 stands for in each channel. The index of a state is not scaled."""
    scale = settings.scale
    scales = by_channel(scale, contract.names) if isinstance(scale, dict) else dict.fromkeys(contract.names, scale)
    return [1 if channel.states else scales.get(channel.name, 1) for channel in contract.channels]


def int16_decoder(settings: Decoding, contract: Contract) -> Decoder:
    order = "<" if settings.byte_order == "little" else ">"
    positions, width = settings.positions(contract.names)
    names = [field.split(":")[0] for field in settings.header]
    header = struct.Struct(order + "".join(FIELD_TYPES[field.split(":")[1]] for field in settings.header))
    scales = np.array(scales_of(contract, settings), float)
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
