"""From a message to samples."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from edge_ml.model import Contract
from gateway import topics
from gateway.decoding.payloads import Rejected, Samples, decode
from gateway.decoding.plain import plain_decoder

__all__ = ["Decoder", "Decoding", "Rejected", "Samples", "decoder_for"]


class Decoding(Struct, kw_only=True):
    """The keys of a route that say how its messages are read."""

    topic: str = topics.SAMPLES.format("+")
    channels: dict[str, str] = {}
    """Where each channel is in a message, if not under its own name."""


Decoder = Callable[[str, bytes], Sequence[Samples]]
"""From a topic and a payload, in order of time and device by device. It raises `Rejected`, and keeps no state."""


def decoder_for(settings: Decoding, contract: Contract) -> Decoder:
    return plain_decoder(contract, lambda _topic, payload: [decode(payload, contract.channels)])
