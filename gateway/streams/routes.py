"""One route: from its messages to its results, with no network in sight."""

import hashlib
import heapq
import logging
import math
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from paho.mqtt.client import topic_matches_sub

from edge_ml.engines.runner import Declaration, Runner, learning_of, open_runner
from edge_ml.model.tasks import Task
from gateway import config
from gateway.decoding import Joiner, Rejected, Samples, decoder_for
from gateway.decoding.envelope import device_in
from gateway.decoding.payloads import MAX_PAYLOAD_BYTES, check_device_name, payload_too_large
from gateway.mqtt import topics
from gateway.streams.cadence import Cadence
from gateway.streams.delivery import Delivery, by_device
from gateway.streams.events import Answered, EventFilter, publishes_events
from gateway.streams.learning import MEMORY_LIMIT, OUT_OF_REACH, WHILE_LEARNING, WHILE_OUT_OF_REACH, Learning
from gateway.streams.missing import MissingValues, change_codes
from gateway.streams.parts import PartSize
from gateway.streams.places import long_silent
from gateway.streams.range_check import Answers
from gateway.streams.roster import Roster
from gateway.streams.sequencer import Sequencer
from gateway.streams.stream import DeviceStream
from gateway.streams.takeover import check_takeover, signature_of
from gateway.streams.windows import FillingWindow, FullWindow

log = logging.getLogger(__name__)

BATCH_BYTES = 2**20
"""The model is run once the waiting windows reach this size, even in the middle of a message."""
FIRST_OF_ITS_CAUSE = "%.200r: %s. From here on this is only counted, as %s."
"""The log's line for a fault: where it was, its detail and its cause."""
ADVICE = {
    "duplicate": "a message came again, with the same time and values, and was dropped",
    "gap": "samples are missing, or come slower than the model's rate; no window spans an outage",
    "behind": "the gateway was behind, so messages may have been dropped, and a window starts anew. "
    "If the broker queues more than mosquitto's 1,000 messages, say so with --broker-queue",
    "wrong_rate": "samples do not come at the model's rate, or the clock stands still, so windows get no result; "
    'time = "" ignores the clock',
    "incomplete": "a row was dropped, as a channel has no value or too old a one; see join and carry",
    "missing_value": "a sample holds one of the model's codes for a missing value, so it is dropped or filled",
    "retained": "a retained message is no new sample",
    "late": "a message is older than the one before it",
    "clock_reset": "a device's time went back, so its window starts anew",
    "reboot": "a device's message numbers went back, so its window starts anew",
    "device_limit": "there are more devices than max_devices, so a new one is refused",
    "forgotten": "a device that had long been silent gave its place to a new one; see max_devices",
    "out_of_reach": OUT_OF_REACH,
    "memory_limit": MEMORY_LIMIT,
}
TRAFFIC = ("taken", "results")
"""The counts of what goes through a route."""
NOT_FAULTS = (*TRAFFIC, "unchanged", "redelivered", "other_split", "not_data")

Result = tuple[str, bytes]
"""A topic and a payload."""
Watcher = Callable[["Route", list[str], NDArray[np.float32]], None]
"""Is called with each batch of windows, and the device of each."""


def runner_for(settings: config.RouteSettings, path: Path | None = None) -> Runner:
    channels = labels = None
    if settings.labels:  # only for a network that edge-ml did not make do the settings declare the channels
        channels = ",".join(settings.channels) or None
        labels = ",".join(settings.labels) or None
    declared = Declaration(channels, labels, settings.window, settings.hop, settings.layout)
    runner = open_runner(path or Path(settings.model), settings.engine, declared, settings.rate)
    model = runner.interface
    if settings.learn:
        runner = runner.prepared(learning_of(model).step, learning_of(model).answer)
    return runner.prepared(model.trigger, model.decision) if publishes_events(model, settings) else runner


def routes_for(topic: str, routes: Iterable["Route"]) -> list[tuple["Route", str]]:
    """Returns the routes that read a topic, each with the device that the topic names on that route."""
    if topic.startswith(topics.OURS):
        return []
    matching = [route for route in routes if topic_matches_sub(route.filter, topic)]
    return [(route, topics.device_of(topic, route.filter)) for route in matching]


@lru_cache(maxsize=4096)
def topic_for(pattern: str, device: str) -> str:
    return pattern.replace("{device}", topics.level(device))


class Route:
    def __init__(
        self,
        settings: config.RouteSettings,
        runner: Runner,
        share: tuple[int, int] = (1, 1),
        max_devices: int = config.MAX_DEVICES,
    ) -> None:
        self.settings = settings
        self.name = settings.name
        self.filter = topics.unshared(settings.topic)
        self.shared_subscription = self.filter != settings.topic
        self.whole_messages = settings.whole_messages or self.shared_subscription
        """Whether each message is windowed by itself."""
        self.split_part, self.split_parts = share
        self.max_devices = max_devices
        self.runner = runner
        self.decode = decoder_for(settings, runner.interface.contract)
        self.streams = {}
        self.changed: set[str] = set()
        """Devices whose stream has changed, or was forgotten, since the last snapshot."""
        self.counts: Counter[str] = Counter()
        """Messages `taken`, `results` made, and every fault by its cause."""
        self.faults: Counter[str] = Counter()
        """What the stream at hand has just counted. `book_faults` moves it to `counts`, and names the device."""
        self.roster = Roster()
        self.learning = Learning(settings.learn, max_devices, self.counts) if settings.learn else None
        self.logged = set(NOT_FAULTS)
        """The causes that are not to be logged again."""
        self.muted = False
        self.watchers: list[Watcher] = []
        self.between_parts: Callable[[], None] = lambda: None
        """Is called after each run of the model. It must leave the streams as they are."""
        self.waiting: list[tuple[str, DeviceStream, FullWindow]] = []
        self.results: list[Result] = []
        self.swap(runner)

    @property
    def streams(self) -> dict[str, DeviceStream]:
        return self._streams

    @streams.setter
    def streams(self, streams: dict[str, DeviceStream]) -> None:
        self._streams = streams
        self.deadlines = sorted(
            (stream.reordering.due, device) for device, stream in streams.items() if stream.reordering.due < math.inf
        )
        """A heap of the devices that hold messages back. An entry is stale unless it has its stream's `due`."""
        self.due = self.deadlines[0][0] if self.deadlines else math.inf
        """The Unix time at which `expire` next has work."""
        self.full_until = -math.inf
        """At max_devices, no place falls free before this Unix time."""

    @property
    def signature(self) -> str:
        """The channels and their states. Stored samples are of use only to a route whose signature agrees."""
        return signature_of(self.runner.interface.contract)

    def check(self, runner: Runner) -> None:
        """Raises InputError unless this model can take over the route's streams."""
        old, new = self.runner.interface.contract, runner.interface.contract
        check_takeover(old, new, self.settings, self.shared_subscription)

    def swap(self, runner: Runner) -> None:
        """Changes the model. The samples that wait in the streams go into the new model's first windows."""
        self.check(runner)
        contract = runner.interface.contract
        codes = runner.interface.missing_codes
        missing = MissingValues(runner.interface, self.settings.missing == "fill") if codes else None
        if codes != self.runner.interface.missing_codes:
            for stream in self.streams.values():
                change_codes(stream.window, missing)
        self.add_samples = missing.add if missing else FillingWindow.add
        self.runner = runner
        self.cadence = Cadence.of(contract, self.whole_messages, self.settings.partial)
        self.part_size = PartSize()
        self.sequencer = Sequencer(self.cadence, self.faults)
        self.full_until = -math.inf
        self.joiner = Joiner(self.settings, contract) if self.settings.partial else None
        self.events = EventFilter(runner) if publishes_events(runner.interface, self.settings) else None
        if self.learning:
            self.learning.swap(runner)
        for stream in self.streams.values():
            stream.forget_answers()

    def explain(self, cause: str, where: str, detail: str) -> None:
        if cause not in self.logged and not self.muted:
            self.logged.add(cause)
            log.warning(FIRST_OF_ITS_CAUSE, where, detail, cause)

    def blame(self, device: str, cause: str, detail: str, at: float) -> None:
        """Tells the roster of a device's fault."""
        if cause not in NOT_FAULTS and (self.split_parts == 1 or self.is_ours(device)):
            self.roster.fault(device, cause, detail, at, device in self.streams)

    def book_faults(self, device: str, at: float) -> None:
        for cause, count in self.faults.items():
            self.counts[cause] += count
            detail = ADVICE.get(cause, cause.replace("_", " "))
            self.explain(cause, device, detail)
            self.blame(device, cause, detail, at)
        self.faults.clear()

    def new_stream(self, device: str, arrived: float, listening: float) -> DeviceStream:
        check_device_name(device)
        streams = self._streams
        if len(streams) >= self.max_devices:
            silent: list[str] = []
            if arrived >= self.full_until:
                silent, self.full_until = long_silent(streams, arrived, listening, self.cadence)
            if not silent:
                limit = f"max_devices is {self.max_devices:,}, and no other device has been silent for long"
                raise Rejected("device_limit", f"the device {device!a} is refused: {limit}. Raise max_devices")
            for each in silent:
                del streams[each]
            self.changed.update(silent)
            self.counts["forgotten"] += len(silent)
        return streams.setdefault(device, DeviceStream())

    def is_ours(self, device: str) -> bool:
        """Whether the device falls in this gateway's part of the split."""
        hashed = int.from_bytes(hashlib.sha256(device.encode()).digest()[:4])
        return hashed % self.split_parts == self.split_part - 1

    def take(
        self, topic: str, topic_device: str, payload: bytes, redelivered: bool, arrived: float, listening: float
    ) -> bool:
        """Decodes a message and adds its samples to their devices' streams. Returns whether it reached a stream.

        `topic_device` is for samples that name no device. The gateway has been connected since `listening`.
        This runs for every message, so its arguments are no record.
        """
        try:
            if len(payload) > MAX_PAYLOAD_BYTES:
                raise payload_too_large()
            decoded = self.decode(topic, payload)
            fingerprint = zlib.crc32(payload).to_bytes(4)
            if len(decoded) == 1 and not redelivered:
                samples = decoded[0]
                device = samples.device or topic_device
                stream = self._streams.get(device)
                is_ours = self.split_parts == 1 or (stream and self.is_ours(device))
                if stream and is_ours and self.sequencer.passes(stream, samples, fingerprint, arrived, listening):
                    self.changed.add(device)
                    self.counts["taken"] += 1
                    if windows := self.add_samples(stream.window, samples, stream.clock, self.cadence, self.faults):
                        self.queue(device, stream, windows)
                        if self.faults:
                            self.book_faults(device, arrived)
                    return True
        except Exception as error:
            self.reject(topic, self.sender(topic, topic_device), error, arrived)
            return False
        reached = taken = False
        streams = self._streams
        for rows in by_device(decoded):
            first = rows[0]
            device = first.device or topic_device
            if redelivered and (first.t is not None or first.seq is not None or self.goes_by_ticks(device, first)):
                self.counts["redelivered"] += 1
                break
            if self.split_parts > 1 and not self.is_ours(device):
                self.counts["other_split"] += len(rows)
                continue
            try:
                stream = streams.get(device) or self.new_stream(device, arrived, listening)
                reached = True
                self.changed.add(device)
                due = stream.reordering.due
                ready = self.sequencer.take(stream, Delivery(rows, fingerprint, arrived), listening, len(streams))
                self.feed(device, stream, ready or (), arrived, listening)
                if stream.reordering.due != due:
                    self.schedule(device, stream)
                taken = taken or ready is not None
            except Exception as error:
                self.reject(topic, device, error, arrived)
        if taken:
            self.counts["taken"] += 1
        return reached

    def goes_by_ticks(self, device: str, samples: Samples) -> bool:
        """Whether the samples have a stamp that is, or may yet prove to be, their device's time."""
        stream = self._streams.get(device)
        if samples.ticks is None or not stream:
            return False
        return bool(stream.clock.unit.scale or stream.reordering.opening)

    def feed(self, device: str, stream: DeviceStream, ready: Iterable[Delivery], now: float, listening: float) -> None:
        """Cuts windows from the messages that the sequencer lets through."""
        cadence, faults = self.cadence, self.faults
        listening = max(listening, self.sequencer.lossy_until)
        for delivery in ready:
            is_broken = delivery.after_loss and stream.allow_for_loss(delivery.rows[0], cadence, faults)
            if is_broken and self.joiner:
                self.joiner.drop_round(stream.round)
            for samples in delivery.rows:
                row: Samples | None = samples
                if self.joiner:
                    away = delivery.after_absence or is_broken
                    row = self.joiner.row(
                        stream.round, samples, delivery.arrived, away, Counter() if is_broken else faults
                    )
                if row and stream.follows(row, delivery.arrived, listening, cadence, faults):
                    self.queue(device, stream, self.add_samples(stream.window, row, stream.clock, cadence, faults))
        if faults:
            self.book_faults(device, now)

    def queue(self, device: str, stream: DeviceStream, windows: Iterable[FullWindow]) -> None:
        for window in windows:
            self.waiting.append((device, stream, window))
            if len(self.waiting) * len(window.values) > BATCH_BYTES:
                self.answer()

    def schedule(self, device: str, stream: DeviceStream) -> None:
        if stream.reordering.due < math.inf:
            heapq.heappush(self.deadlines, (stream.reordering.due, device))
            self.due = min(self.due, stream.reordering.due)

    def expire(self, now: float, listening: float) -> None:
        """Releases the messages that have waited long enough for a missing one. Call it before `finish`."""
        while self.deadlines:
            due, device = self.deadlines[0]
            stream = self._streams.get(device)
            if stream and stream.reordering.due == due and now < due:
                break
            heapq.heappop(self.deadlines)
            if stream and stream.reordering.due == due:
                self.changed.add(device)
                try:
                    self.feed(device, stream, self.sequencer.expire(stream, now, listening), now, listening)
                except Exception as error:
                    stream.drop_samples()
                    self.reject(self.name, device, error, now)
                self.schedule(device, stream)
        self.due = self.deadlines[0][0] if self.deadlines else math.inf

    def reject(self, where: str, device: str, error: Exception, at: float) -> None:
        """Counts a message that was not taken. No error may pass, as the broker would bring it to every new start."""
        cause, detail = (error.cause, error.detail) if isinstance(error, Rejected) else ("error", f"{error!a:.300}")
        self.counts[cause] += 1
        self.explain(cause, where, detail)
        self.blame(device, cause, detail, at)

    def sender(self, topic: str, topic_device: str) -> str:
        """Names the device of a message that could not be decoded, as far as its topic tells."""
        try:
            return device_in(topic, None, self.settings) or topic_device
        except Rejected:
            return topic_device

    def failed(self, cause: str, where: str, error: Exception) -> None:
        self.counts[cause] += 1
        self.explain(cause, where, f"{error!a:.300}")

    def reports(self, devices: list[str], values: NDArray[np.float32]) -> Answers:
        """Runs the model. A window on which it fails gets None, and the others still get their answers."""
        try:
            return self.runner.interface.reports(self.runner.run(values))
        except Exception as error:
            if len(values) > 1:
                return [self.reports([device], window[None])[0] for device, window in zip(devices, values, strict=True)]
            self.failed("model_error", self.name, error)
            self.blame(devices[0], "model_error", f"the model failed with {error!a:.300}", self.roster.clock())
            return [None]

    def reports_with_memories(self, learning: Learning, devices: list[str], values: NDArray[np.float32]) -> Answers:
        """Answers and checks each window by its device's own normal, or else by the trained model."""
        try:
            own = learning.answers(devices, values)
        except Exception as error:  # no window is tried again, as it may have been learned
            self.failed("model_error", self.name, error)
            return [None] * len(devices)
        ranges = self.roster.ranges_of(self.runner)
        trained = {}
        if rest := [at for at in range(len(devices)) if at not in own]:
            others = [devices[at] for at in rest]
            reports = self.reports(others, values[rest])
            ranges.check(others, values[rest], reports)
            trained = dict(zip(rest, reports, strict=True))
        for at, answer in own.items():
            ranges.follow_memory(devices[at], answer.outside)
        return [own[at].report if at in own else trained[at] for at in range(len(devices))]

    def answer(self) -> None:
        """Runs the model on the waiting windows, a part at a time, and makes their results."""
        waiting = self.waiting
        self.waiting = []
        while part := waiting[: self.part_size.windows]:
            del waiting[: len(part)]
            began = time.perf_counter()
            self.answer_part(part)
            self.part_size.note(len(part), time.perf_counter() - began)
            self.between_parts()

    def answer_part(self, waiting: list[tuple[str, DeviceStream, FullWindow]]) -> None:
        runner, settings = self.runner, self.settings
        values = np.frombuffer(b"".join([window.values for _, _, window in waiting]), np.float32)
        values = values.reshape(len(waiting), self.cadence.window, -1)
        numeric = runner.interface.task is Task.REGRESS and len(runner.interface.labels) == 1
        devices = [device for device, _, _ in waiting]
        if self.learning:
            answers = self.reports_with_memories(self.learning, devices, values)
            outside = set()  # a detector has no confidence to lose
        else:
            answers = self.reports(devices, values)
            outside = self.roster.ranges_of(runner).check(devices, values, answers)
        self.roster.note_answers(devices, answers)
        restarting = [window.first and not self.whole_messages for _, _, window in waiting]
        states = (stream.decision for _, stream, _ in waiting)
        fired = self.events.fired(list(map(Answered, states, answers, restarting)), values) if self.events else ()
        for at, ((device, stream, window), answer) in enumerate(zip(waiting, answers, strict=True)):
            if answer is None:
                continue
            if answer is WHILE_LEARNING or answer is WHILE_OUT_OF_REACH:
                self.say_learning(device, stream, window, answer)
                continue
            if self.events and at not in fired:
                self.counts["unchanged"] += 1
                continue
            doubted = at in outside and answer["confidence"] is not None
            if doubted:
                answer["confidence"] = 0.0
            if settings.smooth > 1 and not self.events:
                if restarting[at]:
                    stream.answers.forget_votes()
                answer = stream.answers.smooth(answer, settings.smooth, numeric)
                if doubted:  # the vote may have gone to an earlier window
                    answer = answer | {"confidence": 0.0}
            if settings.on_change and not self.events and stream.answers.has_shown(answer):
                self.counts["unchanged"] += 1
                continue
            self.add_result(device, stream, window, answer)
        for watcher in () if self.muted else self.watchers:
            try:
                watcher(self, devices, values)
            except Exception as error:
                self.failed("error", self.name, error)

    def say_learning(self, device: str, stream: DeviceStream, window: FullWindow, answer: dict[str, Any]) -> None:
        """This answer has no vote and no debouncing. Where only changes are published, it is said once."""
        stream.answers.forget_votes()
        was_said = stream.answers.has_shown(answer)
        if was_said and (self.events or self.settings.on_change):
            self.counts["unchanged"] += 1
        else:
            self.add_result(device, stream, window, answer)

    def add_result(self, device: str, stream: DeviceStream, window: FullWindow, answer: dict[str, Any]) -> None:
        model_id = self.runner.id
        identity = f"{model_id} {device} {window.key} {zlib.crc32(window.values)}".encode()
        result = {
            "id": hashlib.blake2s(identity, digest_size=12).hexdigest(),
            "device": device,
            "t": window.t,
            **answer,
            "model": model_id,
        }
        stream.answers.note_shown(result)
        self.results.append((self.result_topic(device), msgspec.json.encode(result)))

    def result_topic(self, device: str) -> str:
        return topic_for(self.settings.results, device)

    def finish(self) -> list[Result]:
        """Returns the results of all that was taken since the last call."""
        if self.waiting:
            self.answer()
        for cause in self.counts.keys() - self.logged:
            self.explain(cause, self.name, ADVICE.get(cause, cause.replace("_", " ")))
        return self.hand_over()

    def hand_over(self) -> list[Result]:
        """Returns the results that were made since the last call."""
        results = self.results
        self.results = []
        if results:
            self.counts["results"] += len(results)
        return results
