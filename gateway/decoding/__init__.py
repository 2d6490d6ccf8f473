"""Decodes messages into samples. A contract needs no model: `Contract(tuple(map(Channel, names)))` will do."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import json, structs
from paho.mqtt.client import topic_matches_sub

from edge_ml.model import Contract
from edge_ml.model.names import listed
from edge_ml.time.clocks import is_clock
from gateway.decoding.bare import value_decoder
from gateway.decoding.binary import int16_decoder
from gateway.decoding.edge_impulse import edge_impulse_decoder
from gateway.decoding.nested import json_decoder
from gateway.decoding.partial_samples import Joiner
from gateway.decoding.payloads import Decoder, Rejected, Samples
from gateway.decoding.plain import plain_decoder
from gateway.decoding.senml import senml_decoder
from gateway.decoding.settings import Decoding

__all__ = ["Decoder", "Decoding", "Joiner", "Rejected", "Samples", "decoder_for"]

DECODERS = {
    "json": json_decoder,
    "int16": int16_decoder,
    "value": value_decoder,
    "senml": senml_decoder,
    "edge-impulse": edge_impulse_decoder,
}
HOUSEKEEPING = re.compile(
    r"/(LWT|STATE|INFO\d|availability|[sg]et(/(?!data$)[^/]+)?)$|(^|/)cmnd/"
    r"|/bridge/(state|info|health|devices|groups|event|log|logging|config|extensions|definitions|converters"
    r"|request|response)(/|$)"
)
"""Matches Tasmota's and Zigbee2MQTT's topics for commands and status, which a final wildcard takes in too."""


def is_plain(settings: Decoding) -> bool:
    """Returns whether the payloads have the default shape, for which there is a fast decoder."""
    usual = Decoding()
    keys = set(Decoding.__struct_fields__) - {"topic", "ignore", "channels", "blocks"}
    return not settings.renames and all(getattr(settings, key) == getattr(usual, key) for key in keys)


def with_taught_clock(usual: Decoder, settings: Decoding, contract: Contract, schema: Mapping[str, Any]) -> Decoder:
    """Takes the time from an unusual key, in each message that has it, if the model's training named that column."""
    names = listed(schema.get("time"))
    if settings.decoder != "json" or settings.time is not None or len(names) != 1 or is_clock(names[0]):
        return usual
    unit = settings.time_unit or schema.get("time_unit")
    as_taught = json_decoder(structs.replace(settings, time=names[0], time_unit=unit), contract)
    key = json.encode(names[0])
    return lambda topic, payload: (as_taught if key in payload else usual)(topic, payload)


def decoder_for(settings: Decoding, contract: Contract, schema: Mapping[str, Any] | None = None) -> Decoder:
    """`schema` holds the reading options that a model has kept."""
    decode = DECODERS[settings.decoder](settings, contract)
    if is_plain(settings):
        decode = plain_decoder(contract, decode)
    decode = with_taught_clock(decode, settings, contract, schema or {})
    open_ended = settings.topic.endswith(("+", "#"))
    if not open_ended and not settings.ignore:
        return decode

    def decode_data(topic: str, payload: bytes) -> Sequence[Samples]:
        if open_ended and HOUSEKEEPING.search(topic):
            raise Rejected("not_data", "the topic is one for commands or status")
        for each in settings.ignore:
            if topic_matches_sub(each, topic):
                raise Rejected("not_data", f"ignore has {each}")
        return decode(topic, payload)

    return decode_data
