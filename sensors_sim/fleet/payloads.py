"""Encodes samples in the payloads that devices send, and gives the keys of the gateway's route that reads each."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.json import encode
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir import Floats
from gateway.mqtt import topics
from gateway.recorder.digits import shortened
from sensors_sim.fleet.timeline import Emission, Timeline

Payload = Literal["json", "nested", "rows", "int16", "value", "senml", "edge-impulse"]
CHUNK_SAMPLES = 256
"""About this many samples are converted at a time."""
INT16 = np.iinfo(np.int16)
INT16_HEADER = struct.Struct("<Q")


class SampleBlock(Struct, gc=False):
    t: Floats
    names: list[str]
    values: NDArray[Any]
    """The shape is samples × channels."""
    period: float

    @property
    def readings(self) -> dict[str, Any]:
        columns = self.values.T.tolist() if len(self.values) > 1 else self.values.tolist()[0]
        return dict(zip(self.names, columns, strict=False))

    @property
    def rows(self) -> Any:
        return self.values.tolist()


def senml(block: SampleBlock) -> bytes:
    records = [
        {"n": name, "t": round(t - block.t.item(0), 6), "vs" if isinstance(value, str) else "v": value}
        for t, row in zip(block.t.tolist(), block.rows, strict=True)
        for name, value in zip(block.names, row, strict=True)
    ]
    return encode([{"bt": block.t.item(0)} | records[0], *records[1:]])


def edge_impulse(block: SampleBlock) -> bytes:
    sensors = [{"name": name, "units": "N/A"} for name in block.names]
    body = {"device_type": "edge-ml", "interval_ms": 1000 * block.period, "sensors": sensors, "values": block.rows}
    return encode(
        {"protected": {"ver": "v1", "alg": "none"}, "signature": "0" * 64, "t": block.t.item(0), "payload": body}
    )


def int16(block: SampleBlock) -> bytes:
    return INT16_HEADER.pack(max(0, round(block.t.item(0) * 1e6))) + block.values.tobytes()


ENCODERS: dict[str, Callable[[SampleBlock], bytes]] = {
    "json": lambda block: encode({"t": block.t.item(0), **block.readings}),
    "nested": lambda block: encode({"header": {"time": block.t.item(0)}, "readings": block.readings}),
    "rows": lambda block: encode({"t": block.t.item(0), "data": block.rows}),
    "int16": int16,
    "senml": senml,
    "edge-impulse": edge_impulse,
}


@dataclass(frozen=True)
class MessageFormat:
    payload: Payload = "json"
    topic: str | None = None
    block: int | None = None
    """A message holds this many samples. The default is those of a tenth of a second."""
    scale: float = 0.001
    """An int16 of 1 stands for this real value."""

    def topic_of(self, device: str, channel: str = "") -> str:
        usual = "sensors/{device}/{channel}/state" if self.payload == "value" else topics.SAMPLES.format("{device}")
        return (self.topic or usual).replace("{device}", device).replace("{channel}", channel)

    def route(self, sent: list[str], names: list[str]) -> dict[str, Any]:
        """Returns the route's keys for devices that send the channels `sent`, and a model that takes `names`."""
        keys: dict[str, dict[str, Any]] = {
            "json": {},
            "nested": {"time": "header.time", "channels": {name: f"readings.{name}" for name in names}, "blocks": True},
            "rows": {"rows": "data", "columns": sent},
            "int16": {"header": ["time:u64"], "time_unit": "us", "scale": self.scale, "columns": sent},
            "value": {"channels": {name: topics.level(name) for name in names}},
            "senml": {},
            "edge-impulse": {"time": "t", "whole_messages": False},
        }
        decoder = "json" if self.payload in ("nested", "rows") else self.payload
        return {"topic": self.topic_of("+", "+"), "decoder": decoder, **keys[self.payload]}

    def written(self, timeline: Timeline, first: int, end: int) -> NDArray[Any]:
        """Returns these samples as the payload holds them: int16, short decimals or the names of states."""
        values = timeline.values[first:end]
        states = [channel.states for channel in timeline.channels]
        if self.payload == "int16":
            return np.asarray(np.rint(values / np.array([1 if each else self.scale for each in states])), "<i2")
        cells = shortened(values).astype(object if any(states) else float)
        for at, names in enumerate(states):
            if names:
                cells[:, at] = np.array(names, object)[values[:, at].astype(int)]
        return cells

    def check(self, timeline: Timeline) -> None:
        if self.payload != "int16":
            return
        for peak in (float(timeline.values.max()), float(timeline.values.min())):
            if not INT16.min <= np.rint(peak / self.scale) <= INT16.max:
                raise InputError(
                    f"{timeline.device} reaches {peak:g}, which is no int16 at a scale of {self.scale:g}. "
                    "Give a larger --scale, such as 1 for WAV files."
                )

    def emissions(self, timeline: Timeline, one_label: bool = False) -> Iterator[Emission]:
        """Yields the messages, each due with its last sample. None spans a break or, with `one_label`, two labels."""
        size = 1 if self.payload == "value" else self.block or max(1, round((timeline.rate_hz or 0) / 10))
        chunk = size * max(1, CHUNK_SAMPLES // size)
        period = 1 / (timeline.rate_hz or 1)
        names = [channel.name for channel in timeline.channels]
        topic = self.topic_of(timeline.device)
        channel_topics = [self.topic_of(timeline.device, topics.level(name)) for name in names]
        encoder = ENCODERS.get(self.payload)
        changes = np.flatnonzero(np.diff(timeline.truth)) + 1 if one_label else timeline.edges
        for first, last in pairwise(np.union1d(timeline.edges, changes).tolist()):
            label = (*timeline.labels, "")[timeline.truth[first]] if one_label else ""
            for start in range(first, last, chunk):
                end = min(start + chunk, last)
                cells = self.written(timeline, start, end)
                t = timeline.t[start:end].round(9) + timeline.origin
                dues = [*timeline.due[start + size - 1 : end - 1 : size].tolist(), timeline.due.item(end - 1)]
                for at, due in zip(range(0, end - start, size), dues, strict=True):
                    if encoder:
                        block = SampleBlock(t[at : at + size], names, cells[at : at + size], period)
                        yield Emission(due, topic, encoder(block), label)
                    else:
                        for place, value in zip(channel_topics, cells[at].tolist(), strict=True):
                            yield Emission(due, place, str(value).encode(), label)
