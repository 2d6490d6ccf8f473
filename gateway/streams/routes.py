"""One route: from its messages to its results, with no network in sight."""

import hashlib
import logging
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Declaration, Runner, open_runner
from edge_ml.errors import InputError
from edge_ml.model.contract import RATE_TOLERANCE
from gateway import config
from gateway.decoding import Joiner, Rejected, Samples, decoder_for
from gateway.mqtt import topics
from gateway.streams.windows import Cadence, FullWindow, Stream

log = logging.getLogger(__name__)

BATCH_BYTES = 2**20
MAX_PAYLOAD_BYTES = 2**20
ADVICE = {
    "duplicate": "a message came again, with the same time and values, and was dropped",
    "gap": "samples are missing, or come slower than the model's rate; no window spans an outage",
    "wrong_rate": "samples do not come at the model's rate, or the clock stands still, so windows get no result",
    "incomplete": "a row was dropped, as a channel has no value or too old a one; see join and carry",
    "retained": "a retained message is no new sample",
    "late": "a message is older than the one before it",
    "clock_reset": "a device's time went back, so its window starts anew",
    "reboot": "a device's message numbers went back, so its window starts anew",
    "device_limit": "there are more devices than max_devices, so those that were silent longest are forgotten",
}
QUIET = ("taken", "results", "unchanged", "redelivered", "other_split", "not_data")

Result = tuple[str, bytes]
"""A topic and a payload."""
Watcher = Callable[["Route", list[str], NDArray[np.float32]], None]
"""Is shown each batch of windows, with their devices."""


def runner_for(settings: config.RouteSettings, path: Path | None = None) -> Runner:
    own = (settings.channels, settings.labels) if settings.labels else ((), ())
    channels, labels = (",".join(names) or None for names in own)
    declared = Declaration(channels, labels, settings.window, settings.hop, settings.layout)
    return open_runner(path or Path(settings.model), settings.engine, declared, settings.rate)


def smoothed(answers: list[dict[str, Any]], numbers: bool) -> dict[str, Any]:
    """The median of numbers; else the commonest answer, and of those the latest."""
    predictions = [answer["prediction"] for answer in answers]
    if numbers:
        return answers[predictions.index(sorted(predictions)[len(answers) // 2])]
    return answers[max(reversed(range(len(answers))), key=lambda at: predictions.count(predictions[at]))]


class Route:
    def __init__(
        self, settings: config.RouteSettings, runner: Runner, share: tuple[int, int] = (1, 1), max_devices: int = 50_000
    ) -> None:
        self.settings, self.name, self.filter = settings, settings.name, topics.unshared(settings.topic)
        self.share, self.max_devices, self.runner = share, max_devices, runner
        self.decode = decoder_for(settings, runner.interface.contract)
        self.streams: dict[str, Stream] = {}
        self.changed: set[str] = set()
        """Devices whose stream has changed, or was forgotten, since someone last cleared this."""
        self.counts: Counter[str] = Counter()
        """Messages `taken`, `results` made, and every fault by its cause."""
        self.logged, self.muted = set(QUIET), False
        self.watchers: list[Watcher] = []
        self.waiting: list[tuple[str, Stream, FullWindow]] = []
        self.results: list[Result] = []
        self.swap(runner)

    @property
    def signature(self) -> str:
        """What stored samples must agree on to be of use."""
        return repr([(channel.name, channel.states) for channel in self.runner.interface.contract.channels])

    def check(self, runner: Runner) -> None:
        """Whether a model can take over this route's streams."""
        old, new, settings = self.runner.interface.contract, runner.interface.contract, self.settings
        inputs = [
            [(c.name, c.unit or o.unit, c.states) for c, o in zip(a.channels, b.channels, strict=False)]
            for a, b in ((old, new), (new, old))
        ]
        if old.names != new.names or inputs[0] != inputs[1]:
            raise InputError(
                f"It takes {', '.join(new.names)}; the route has {', '.join(old.names)}, "
                "in that order and with their units and states."
            )
        if new.window > 1 and old.rate_hz and new.rate_hz and abs(new.rate_hz / old.rate_hz - 1) > RATE_TOLERANCE:
            raise InputError(f"It is for {new.rate_hz:g} Hz, and the route's devices send {old.rate_hz:g} Hz.")
        remembers = (new.window > 1 and not settings.whole_messages) or settings.smooth > 1 or settings.on_change
        if self.filter != settings.topic and (remembers or (settings.partial and len(new.names) > 1)):
            raise InputError(
                f"{settings.topic} deals one device's messages to several gateways, which breaks windows, smoothing "
                'and joining. Give each gateway a split, such as "1/2"; or, if each message is a whole example, set '
                "whole_messages = true."
            )

    def swap(self, runner: Runner) -> None:
        """The samples that wait in the streams go into the new model's first windows."""
        self.check(runner)
        self.runner, self.cadence = runner, Cadence.of(runner.interface.contract)
        self.joiner = Joiner(self.settings, runner.interface.contract) if self.settings.partial else None
        self.alone = self.settings.whole_messages or self.filter != self.settings.topic
        for stream in self.streams.values():
            stream.answers = []

    def explain(self, cause: str, where: str, detail: str) -> None:
        if cause not in self.logged and not self.muted:
            self.logged.add(cause)
            log.warning("%.200r: %s. From here on this is only counted, as %s.", where, detail, cause)

    def stream_for(self, device: str) -> Stream:
        if len(device) > topics.MAX_DEVICE_NAME:
            raise Rejected("long_name", f"the device's name has over {topics.MAX_DEVICE_NAME} characters")
        if len(self.streams) >= self.max_devices:
            for silent in sorted(self.streams, key=lambda d: (self.streams[d].heard, d))[: 1 + self.max_devices // 10]:
                self.changed.add(silent)
                del self.streams[silent]
                self.counts["device_limit"] += 1
        return self.streams.setdefault(device, Stream())

    def is_ours(self, device: str) -> bool:
        return int.from_bytes(hashlib.sha256(device.encode()).digest()[:4]) % self.share[1] == self.share[0] - 1

    def take(self, topic: str, named: str, payload: bytes, again: bool, arrived: float, listening: float) -> bool:
        """Whether the message reached a stream. `named` is the topic's device; `again`, that it was taken before."""
        counts, cadence, previous, taken, new = self.counts, self.cadence, None, False, False
        try:
            if len(payload) > MAX_PAYLOAD_BYTES:
                raise Rejected("too_large", f"the payload has over {MAX_PAYLOAD_BYTES:,} bytes")
            for samples in self.decode(topic, payload):
                if (device := samples.device or named) != previous:
                    if again and (samples.t is not None or samples.seq is not None):
                        raise Rejected("redelivered", "")
                    if self.share[1] > 1 and not self.is_ours(device):
                        counts["other_split"] += 1
                        continue
                    previous, stream = device, self.streams.get(device) or self.stream_for(device)
                    if not (new := stream.is_new(samples, zlib.crc32(payload).to_bytes(4), cadence)):
                        counts["duplicate"] += 1
                    elif self.alone:
                        stream.restart()
                        stream.count, stream.seq = 0, None
                    self.changed.add(device)
                if new:
                    row: Samples | None = samples
                    if self.joiner:
                        row = self.joiner.row(stream.held, samples, arrived, 0 < stream.heard < listening, counts)
                    for window in stream.add(row, arrived - row.ago, listening, cadence, counts) if row else ():
                        self.waiting.append((device, stream, window))
                        if len(self.waiting) * len(window.values) > BATCH_BYTES:
                            self.answer()
                    stream.heard, taken = arrived, True
        except Rejected as rejection:
            counts[rejection.args[0]] += 1
            self.explain(rejection.args[0], topic, rejection.args[1])
        except Exception as error:  # the broker would bring the same message to every new start
            self.failed("error", topic, error)
        if taken:
            counts["taken"] += 1
        return previous is not None

    def failed(self, cause: str, where: str, error: Exception) -> None:
        self.counts[cause] += 1
        self.explain(cause, where, f"{error!a:.300}")

    def reports(self, values: NDArray[np.float32]) -> Sequence[dict[str, Any] | None]:
        """None for a window on which the model fails, which costs no other its answer."""
        try:
            return self.runner.interface.reports(self.runner.run(values))
        except Exception as error:
            if len(values) > 1:
                return [self.reports(window[None])[0] for window in values]
            self.failed("model_error", self.name, error)
            return [None]

    def answer(self) -> None:
        waiting, self.waiting, runner, settings = self.waiting, [], self.runner, self.settings
        values = np.frombuffer(b"".join([window.values for _, _, window in waiting]), np.float32)
        values = values.reshape(len(waiting), self.cadence.window, -1)
        numbers = runner.interface.task == "regress" and len(runner.interface.labels) == 1
        for (device, stream, window), answer in zip(waiting, self.reports(values), strict=True):
            if answer is None:
                continue
            if settings.smooth > 1:
                earlier = [] if window.first and not self.alone else stream.answers[1 - settings.smooth :]
                stream.answers = [*earlier, answer]
                answer = smoothed(stream.answers, numbers)
            if settings.on_change and stream.shown and stream.shown["prediction"] == answer["prediction"]:
                self.counts["unchanged"] += 1
                continue
            identity = f"{runner.id} {device} {window.key} {zlib.crc32(window.values)}".encode()
            stream.shown = {
                "id": hashlib.blake2s(identity, digest_size=12).hexdigest(),
                "device": device,
                "t": window.t,
                **answer,
                "model": runner.id,
            }
            self.results.append((self.result_topic(device), msgspec.json.encode(stream.shown)))
        for watcher in self.watchers:
            try:
                watcher(self, [device for device, _, _ in waiting], values)
            except Exception as error:
                self.failed("error", self.name, error)

    def result_topic(self, device: str) -> str:
        return self.settings.results.replace("{device}", topics.level(device))

    def finish(self) -> list[Result]:
        """The results of all that was taken since the last call."""
        if self.waiting:
            self.answer()
        for cause in self.counts.keys() - self.logged:
            self.explain(cause, self.name, ADVICE.get(cause, cause.replace("_", " ")))
        results, self.results = self.results, []
        if results:
            self.counts["results"] += len(results)
        return results
