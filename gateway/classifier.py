"""From messages to results, with no network in sight."""

import hashlib
import logging
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from firmware_export.engines import Runner
from gateway import topics
from gateway.payloads import Rejected, decode
from gateway.streams import Stream, Window

log = logging.getLogger(__name__)

MAX_DEVICES = 100_000
"""Beyond this, the device that has been silent longest loses its unfinished window."""
BATCH_VALUES = 2**18
ADVICE = {
    "duplicate": "a message came again, with the same time and values, and was dropped",
    "gap": "samples are missing, or come slower than the model's rate; no window spans an outage",
    "wrong_rate": "samples do not come at the model's rate, so their windows get no result",
}


class Message(NamedTuple):
    topic: str
    payload: bytes
    arrived: float
    retained: bool = False


class Result(NamedTuple):
    topic: str
    payload: bytes


class Classifier:
    def __init__(self, runner: Runner, topic_filter: str, streams: dict[str, Stream]) -> None:
        self.runner, self.contract, self.topic_filter, self.streams = (
            runner,
            runner.interface.contract,
            topic_filter,
            streams,
        )
        self.counts: Counter[str] = Counter()
        """Messages `taken`, `results` made, and every fault by its cause."""
        self.changed: set[str] = set()
        """Devices whose stream has changed since someone last cleared this."""
        self.logged = {"taken", "results"}

    def explain(self, cause: str, topic: str, detail: str) -> None:
        if cause not in self.logged:
            self.logged.add(cause)
            log.warning("%.200r: %s. From here on this is only counted, as %s.", topic, detail, cause)

    def windows(self, message: Message) -> Iterator[tuple[str, Window]]:
        device = topics.device_of(message.topic, self.topic_filter)
        try:
            if message.retained:
                raise Rejected("retained", "a retained message is no new sample")
            if len(device) > topics.MAX_DEVICE_NAME:
                raise Rejected("long_name", f"the device's name has over {topics.MAX_DEVICE_NAME} characters")
            samples = decode(message.payload, self.contract.channels)
        except Rejected as rejection:
            self.counts[rejection.args[0]] += 1
            self.explain(rejection.args[0], message.topic, rejection.args[1])
            return
        stream = self.streams[device] = self.streams.pop(device) if device in self.streams else Stream()
        self.changed.add(device)
        if len(self.streams) > MAX_DEVICES:
            self.changed.add(oldest := next(iter(self.streams)))
            del self.streams[oldest]
            self.counts["device_limit"] += 1
        fingerprint = zlib.crc32(message.payload) << 32 | zlib.adler32(message.payload)
        for window in stream.add(samples, fingerprint, message.arrived, self.contract, self.counts):
            yield device, window
        for cause in ADVICE.keys() & self.counts.keys():
            self.explain(cause, message.topic, ADVICE[cause])

    def results(self, messages: Iterable[Message]) -> Iterator[Result]:
        runner, shape = self.runner, (self.contract.window, len(self.contract.channels))
        windows = (window for message in messages for window in self.windows(message))
        previous, repeats = None, 0
        while batch := list(islice(windows, 1 + BATCH_VALUES // (shape[0] * shape[1]))):
            values = np.frombuffer(b"".join(window.values for _, window in batch), np.float32)
            outputs = runner.run(values.reshape(len(batch), *shape))
            self.counts["results"] += len(batch)
            for (device, window), answer in zip(batch, runner.interface.reports(outputs), strict=True):
                previous, repeats = (device, window.t), (repeats + 1) * ((device, window.t) == previous)
                identity = hashlib.sha256(f"{runner.id} {device} {window.t} {repeats}".encode() + window.values)
                result = {
                    "id": identity.hexdigest()[:24],
                    "device": device,
                    "t": window.t,
                    **answer,
                    "model": runner.id,
                }
                yield Result(topics.RESULTS.format(device), msgspec.json.encode(result))
