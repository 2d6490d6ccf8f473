"""Decodes a bare number or state, where each channel has its own topic."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from edge_ml.model import Contract
from edge_ml.model.names import folded
from gateway.decoding.envelope import device_in
from gateway.decoding.payloads import Decoder, Rejected, Samples, one_sample
from gateway.decoding.settings import Decoding
from gateway.mqtt import topics


def value_decoder(settings: Decoding, contract: Contract) -> Decoder:
    """Finds a message's channel by the end of its topic. Any fixed last levels of the filter may follow that end."""
    pattern = topics.unshared(settings.topic).split("/")
    fixed = [*takewhile(lambda level: level not in ("+", "#"), reversed(pattern))][::-1]
    endings = {
        tuple(map(folded, place.split("/") + more)): at
        for more in (fixed, [])
        for at, place in enumerate(settings.places(contract.names))
    }
    lengths = sorted({len(ending) for ending in endings}, reverse=True)
    only_topic = len(contract.channels) == 1 and not settings.channels and pattern[-1] not in ("+", "#")

    def channel_and_device(topic: str) -> tuple[int, str | None]:
        levels = topic.split("/")
        for length in lengths:
            if (at := endings.get(tuple(map(folded, levels[-length:])))) is not None:
                before = levels[:-length]
                named = [level for n, level in enumerate(before) if pattern[min(n, len(pattern) - 1)] in ("+", "#")]
                return at, "/".join(named or before) or settings.topic
        if only_topic and pattern.count("+") < 2:
            return 0, None
        raise Rejected("not_data", "the topic is that of no channel")

    def decode(topic: str, payload: bytes) -> Sequence[Samples]:
        at, device = channel_and_device(topic)
        if not (text := payload.decode(errors="replace").strip().strip('"')):
            raise Rejected("empty", "the payload is empty")
        row: list[str | float | None] = [None] * len(contract.channels)
        row[at] = text
        with suppress(ValueError):
            row[at] = text if contract.channels[at].states else float(text)
        sample = one_sample(row, contract)
        sample.device = device_in(topic, None, settings) or device
        return (sample,)

    return decode
