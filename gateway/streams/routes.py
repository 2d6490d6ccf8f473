"""A route leads its messages through decoding, their devices' streams and the model. It uses no network."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from paho.mqtt.client import topic_matches_sub

from edge_ml.engines.runner import Runner
from edge_ml.model import Contract
from gateway import config
from gateway.decoding import Decoder, Joiner, Rejected, Samples, decoder_for
from gateway.decoding.envelope import device_in
from gateway.decoding.payloads import MAX_PAYLOAD_BYTES, payload_too_large
from gateway.mqtt import topics
from gateway.streams.alarms import Alarms
from gateway.streams.cadence import Cadence
from gateway.streams.clock import run_past_midnight
from gateway.streams.delivery import Delivery, by_device
from gateway.streams.faults import FaultBook
from gateway.streams.holder import Holder
from gateway.streams.inference import Inference
from gateway.streams.learning import FleetLearning
from gateway.streams.missing import MissingValues, change_codes
from gateway.streams.results import ResultMaker, ResultMessage
from gateway.streams.roster import Roster
from gateway.streams.sequencer import Sequencer
from gateway.streams.stream import DeviceStream
from gateway.streams.table import StreamTable
from gateway.streams.takeover import check_takeover, signature_of
from gateway.streams.window_queue import QueuedWindow, WindowQueue
from gateway.streams.windows import FillingWindow
from gateway.streams.words import state_bytes

Watcher = Callable[["Route", list[str], NDArray[np.float32]], None]
"""A watcher is called with each batch of windows, and the device of each."""


def routes_for(topic: str, routes: Iterable["Route"]) -> list[tuple["Route", str]]:
    """Returns the routes that read a topic, each with the device that the topic names on that route."""
    if topic.startswith(topics.OURS):
        return []
    matching = [route for route in routes if topic_matches_sub(route.filter, topic)]
    return [(route, topics.device_of(topic, route.filter)) for route in matching]


class Route:
    """Call `take` for each message of a batch, then `expire`, and then `finish` for the results."""

    def __init__(
        self,
        settings: config.RouteSettings,
        runner: Runner,
        share: tuple[int, int] = (1, 1),
        max_devices: int | None = None,
    ) -> None:
        self.settings = settings
        self.name = settings.name
        self.filter = topics.unshared(settings.topic)
        self.shared_subscription = self.filter != settings.topic
        self.whole_messages = settings.whole_messages or self.shared_subscription
        """Says whether each message is windowed by itself."""
        self.runner = runner
        self.decode = self.decoder_for(runner)
        self.counts: Counter[str] = Counter()
        """This counts the messages `taken`, the `results` made, and every fault by its cause."""
        self.table = StreamTable(share, max_devices, self.counts)
        self.roster = Roster()
        self.faults = FaultBook(self.name, self.counts, self.roster, self.table)
        self.alarms = Alarms(settings.sensitivity)
        places = self.table.max_devices
        self.learning = FleetLearning(settings.learn, places, self.counts, self.alarms) if settings.learn else None
        self.inference = Inference(self.faults, self.roster, self.alarms, self.learning)
        self.queue = WindowQueue(self.answer)
        self.watchers: list[Watcher] = []
        self.results: list[ResultMessage] = []
        self.swap(runner)

    @property
    def streams(self) -> dict[str, DeviceStream]:
        return self.table.streams

    @property
    def due(self) -> float:
        """`expire` next has work at this Unix time."""
        return self.table.due

    @property
    def signature(self) -> str:
        """This lists the channels and their states. Only a route whose signature agrees can use stored samples."""
        return signature_of(self.runner.interface.contract)

    def contract_of(self, runner: Runner) -> Contract:
        """Returns what a model expects of this route's messages. No reading holds past a whole message."""
        contract = runner.interface.contract
        return replace(contract, hold_seconds=None) if self.settings.whole_messages else contract

    def decoder_for(self, runner: Runner) -> Decoder:
        return decoder_for(self.settings, self.contract_of(runner), runner.interface.facts.get("schema"))

    def check(self, runner: Runner) -> None:
        """Raises InputError unless this model can take over the route's streams."""
        old, new = self.contract_of(self.runner), self.contract_of(runner)
        carried = state_bytes(runner.interface.layout)
        check_takeover(old, new, carried > 0, self.settings, self.shared_subscription)
        self.table.check_room(carried)

    def swap(self, runner: Runner) -> None:
        """Changes the model. The samples that wait in the streams go into the new model's first windows."""
        self.check(runner)
        contract = self.contract_of(runner)
        if contract.hold_seconds != self.contract_of(self.runner).hold_seconds:
            self.decode = self.decoder_for(runner)
        codes = runner.interface.missing_codes
        choice = self.settings.missing or runner.interface.facts.get("schema", {}).get("missing")
        missing = MissingValues(runner.interface, choice == "fill") if codes else None
        if codes != self.runner.interface.missing_codes:
            for stream in self.streams.values():
                change_codes(stream.window, missing)
        self.add_samples = missing.add if missing else FillingWindow.add
        self.runner = runner
        carried = state_bytes(runner.interface.layout)
        self.cadence = Cadence.of(contract, self.whole_messages, self.settings.partial, carried)
        self.sequencer = Sequencer(self.cadence, self.faults.unbooked)
        self.holder = None
        if contract.hold_seconds and contract.rate_hz:
            self.holder = Holder(self.cadence, contract.rate_hz, codes, self.faults.unbooked)
        self.joiner = Joiner(self.settings, contract) if self.settings.partial else None
        self.result_maker = ResultMaker(self.settings, runner, self.whole_messages, self.counts)
        self.table.change_model(carried)
        self.queue.change_model(carried)
        self.alarms.swap(runner)
        if self.learning:
            self.learning.swap(runner)
        for stream in self.streams.values():
            stream.forget_answers()
            stream.suit(self.cadence)

    def note_batch(self, lag: float, lossy_until: float, lost_until: float, stalled_until: float) -> None:
        """Takes these fields of the journal's `Batch`, before its messages."""
        self.sequencer.lossy_until = lossy_until
        self.sequencer.stalled_until = stalled_until
        if self.holder:
            self.holder.note_batch(lag, lossy_until, lost_until)

    def take(
        self,
        topic: str,
        topic_device: str,
        payload: bytes,
        redelivered: bool,
        arrived: float,
        listening: float,
        mid: int = 0,
    ) -> bool:
        """Decodes a message and adds its samples to their devices' streams. Returns whether it reached a stream.

        `topic_device` is for samples that name no device. The gateway has been connected since `listening`.
        `mid` is the MQTT packet id, which is 0 for QoS 0.
        This runs for every message, so its arguments are no record, and the usual message takes a short cut.
        """
        table, faults = self.table, self.faults
        try:
            if len(payload) > MAX_PAYLOAD_BYTES:
                raise payload_too_large()
            decoded = self.decode(topic, payload)
            fingerprint = zlib.crc32(payload).to_bytes(4)
            if len(decoded) == 1 and not redelivered:
                samples = decoded[0]
                device = samples.device or topic_device
                stream = table.streams.get(device)
                is_ours = table.split_parts == 1 or (stream and table.is_ours(device))
                if stream and is_ours and self.sequencer.passes(stream, samples, fingerprint, arrived, listening):
                    table.changed.add(device)
                    self.counts["taken"] += 1
                    if windows := self.add_samples(stream.window, samples, stream.clock, self.cadence, faults.unbooked):
                        self.queue.add(device, stream, windows)
                        if faults.unbooked:
                            faults.book(device, arrived)
                    return True
        except Exception as error:
            faults.reject(topic, self.sender(topic, topic_device), error, arrived)
            return False
        reached = taken = False
        for rows in by_device(decoded):
            device = rows[0].device or topic_device
            if redelivered and self.has_time_or_number(device, rows[0]):
                self.counts["redelivered"] += 1
                break
            if not table.is_ours(device):
                self.counts["other_split"] += len(rows)
                continue
            try:
                stream = table.streams.get(device) or table.add(device, arrived, listening, self.cadence)
                reached = True
                delivery = Delivery(rows, fingerprint, arrived)
                if self.holder:
                    taken |= self.hold(device, stream, self.holder, delivery, mid > 0, listening)
                else:
                    taken |= self.deliver(device, stream, delivery, listening)
            except Exception as error:
                faults.reject(topic, device, error, arrived)
        if taken:
            self.counts["taken"] += 1
        return reached

    def take_retained(self, topic: str, topic_device: str, payload: bytes, arrived: float, listening: float) -> bool:
        """Counts a retained message, which only a model that holds readings can use. Returns whether it did."""
        self.counts["retained"] += 1
        table, reached = self.table, False
        if not self.holder or len(payload) > MAX_PAYLOAD_BYTES:
            return False
        with suppress(Exception):  # a live message of its kind will show what is wrong
            for rows in by_device(self.decode(topic, payload)):
                device = rows[0].device or topic_device
                is_of_use = device in table.streams or self.holder.channels > 1
                if is_of_use and table.is_ours(device):
                    stream = table.streams.get(device) or table.add(device, arrived, listening, self.cadence)
                    reached = True
                    with self.changing(device, stream, arrived):
                        self.holder.take_retained(stream, rows, arrived, listening)
        return reached

    def sender(self, topic: str, topic_device: str) -> str:
        """Names the device of a message that could not be decoded, as far as its topic tells."""
        try:
            return device_in(topic, None, self.settings) or topic_device
        except Rejected:
            return topic_device

    def has_time_or_number(self, device: str, samples: Samples) -> bool:
        """Returns whether samples have either. A stamp with no unit counts if it may be the device's time."""
        if samples.t is not None or samples.seq is not None:
            return True
        stream = self.streams.get(device)
        if samples.ticks is None or not stream:
            return False
        return bool(stream.clock.unit.scale or stream.reordering.opening)

    def deliver(self, device: str, stream: DeviceStream, delivery: Delivery, listening: float) -> bool:
        """Passes a message through the sequencer into its stream. Returns False if it is a duplicate."""
        table = self.table
        table.changed.add(device)
        due = stream.reordering.due
        ready = self.sequencer.take(stream, delivery, listening, len(table.streams))
        self.feed(device, stream, ready or (), delivery.arrived, listening)
        if stream.reordering.due != due:
            table.schedule(device, stream)
        return ready is not None

    def hold(
        self, device: str, stream: DeviceStream, holder: Holder, delivery: Delivery, is_queued: bool, listening: float
    ) -> bool:
        """Does the work of `deliver` for a device that reports on change."""
        with self.changing(device, stream, delivery.arrived):
            if stream.held and stream.held.is_timed:
                run_past_midnight(delivery.rows, stream.held.newest)
            if is_new := not holder.is_duplicate(stream, delivery):
                self.queue.add(device, stream, holder.take(stream, delivery, is_queued, listening))
            else:
                self.faults.unbooked["duplicate"] += 1
        return is_new

    @contextmanager
    def changing(self, device: str, stream: DeviceStream, now: float) -> Iterator[None]:
        """Has a stream stored and scheduled after a change, and books the faults."""
        self.table.changed.add(device)
        due = stream.due
        yield
        if stream.due != due:
            self.table.schedule(device, stream)
        self.faults.book(device, now)

    def expire(self, now: float, listening: float) -> None:
        """Releases the messages that have waited long enough for a missing one, and answers for quiet devices."""
        for device, stream in self.table.overdue(now):
            try:
                if self.holder:
                    self.queue.add(device, stream, self.holder.expire(stream, now, listening))
                    self.faults.book(device, now)
                else:
                    self.feed(device, stream, self.sequencer.expire(stream, now, listening), now, listening)
            except Exception as error:
                stream.drop_samples()
                self.faults.reject(self.name, device, error, now)

    def feed(self, device: str, stream: DeviceStream, ready: Iterable[Delivery], now: float, listening: float) -> None:
        """Cuts windows from the messages that the sequencer lets through."""
        cadence, faults = self.cadence, self.faults.unbooked
        listening = max(listening, self.sequencer.lossy_until)
        for delivery in ready:
            is_broken = delivery.after_loss and stream.allow_for_loss(delivery.rows[0], cadence, faults)
            if is_broken and self.joiner:
                self.joiner.drop_round(stream.round)
            for samples in delivery.rows:
                row: Samples | None = samples
                if self.joiner:
                    away = delivery.after_absence or is_broken
                    counts = Counter() if is_broken else faults
                    row = self.joiner.row(stream.round, samples, delivery.arrived, away, counts)
                if row and stream.follows(row, delivery.arrived, listening, cadence, faults):
                    self.queue.add(device, stream, self.add_samples(stream.window, row, stream.clock, cadence, faults))
        if faults:
            self.faults.book(device, now)

    def answer(self, part: list[QueuedWindow]) -> None:
        """Runs the model on some windows, makes their results, and shows the windows to the watchers."""
        devices = [device for device, _, _ in part]
        values = np.frombuffer(b"".join([window.values for _, _, window in part]), np.float32)
        values = values.reshape(len(part), self.cadence.window, -1)
        self.results += self.result_maker.results(part, values, self.inference.answer(self.runner, part, values))
        for watcher in () if self.faults.muted else self.watchers:
            try:
                watcher(self, devices, values)
            except Exception as error:
                self.faults.failed("error", error)

    def finish(self) -> list[ResultMessage]:
        """Returns the results of all that was taken since the last call."""
        self.queue.drain()
        self.faults.explain_the_rest()
        return self.hand_over()

    def hand_over(self) -> list[ResultMessage]:
        """Returns the results that were made since the last call."""
        results = self.results
        self.results = []
        if results:
            self.counts["results"] += len(results)
        return results
