"""Decodes Edge Impulse's data acquisition format, in JSON. Its signature is not checked."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from edge_ml.model import Contract
from edge_ml.model.names import folded
from gateway.decoding.envelope import check_wanted, device_in, find, seq_in
from gateway.decoding.payloads import Decoder, Rejected, Samples, check_period, check_unit, packed, parse
from gateway.decoding.settings import Decoding
from gateway.decoding.timestamps import time_at_path


class EdgeImpulseSensor(msgspec.Struct):
    name: str
    units: str | None = None


class Acquisition(msgspec.Struct):
    interval_ms: Annotated[float, msgspec.Meta(gt=0, lt=1e12)]
    sensors: list[EdgeImpulseSensor]
    values: Annotated[list[Any], msgspec.Meta(min_length=1)]
    device_name: str | None = None


def edge_impulse_decoder(settings: Decoding, contract: Contract) -> Decoder:
    places = settings.places(contract.names)
    one_topic = not set(settings.topic) & set("+#")

    def decode(topic: str, payload: bytes) -> Sequence[Samples]:
        message = parse(payload)
        check_wanted(message, settings)
        try:
            body = msgspec.convert(find(message, "payload"), Acquisition)
        except ValueError as error:
            raise Rejected("not_edge_impulse", f'in "payload": {str(error)!a:.200}') from None
        columns = {folded(sensor.name): at for at, sensor in enumerate(body.sensors)}
        if missing := [place for place in places if folded(place) not in columns]:
            raise Rejected("missing_channel", f'the payload has no sensor "{missing[0]}"')
        positions = [columns[folded(place)] for place in places]
        for at, channel in zip(positions, contract.channels, strict=True):
            check_unit(body.sensors[at].units, channel)
        period = body.interval_ms / 1000
        check_period(period, contract)
        rows = [row if isinstance(row, list) else [row] for row in body.values]
        if any(len(row) != len(body.sensors) for row in rows):
            raise Rejected("ragged_block", "a row does not have one value for each sensor")
        values = packed([[row[at] for at in positions] for row in rows], contract.channels)
        device = device_in(topic, message, settings)
        if not device and one_topic and body.device_name:  # only the payload can tell the devices apart
            device = body.device_name.encode(errors="replace").decode()
        t, ticks, cycle = time_at_path(message, settings)
        return (Samples(values, t, seq_in(message, settings), device, period, ticks=ticks, cycle=cycle),)

    return decode
