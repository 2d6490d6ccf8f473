"""Decodes messages into samples. A contract needs no model: `Contract(tuple(map(Channel, names)))` will do."""

import re
from collections.abc import Sequence

from paho.mqtt.client import topic_matches_sub

from edge_ml.model import Contract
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


def decoder_for(settings: Decoding, contract: Contract) -> Decoder:
    decode = DECODERS[settings.decoder](settings, contract)
    if is_plain(settings):
        decode = plain_decoder(contract, decode)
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
