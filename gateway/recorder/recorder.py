"""Writes live MQTT messages to a file of labelled recordings."""

import csv
import logging
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import TextIO

from paho.mqtt.client import MQTTMessage, topic_matches_sub

from edge_ml.errors import InputError
from edge_ml.model import Channel, Contract
from edge_ml.model.names import folded
from edge_ml.time.clocks import is_clock
from gateway.config import MAX_DEVICES, Access
from gateway.decoding import Decoding, Joiner, Rejected, decoder_for
from gateway.decoding.envelope import find
from gateway.decoding.payloads import (
    MAX_PAYLOAD_BYTES,
    check_device_name,
    is_number,
    parse,
    payload_too_large,
    refuse_presence,
)
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from gateway.recorder.changes import ChangeTrack
from gateway.recorder.digits import shortened
from gateway.recorder.sheet import MAX_LABEL, cell, cells_of, heading, new_sheet
from gateway.recorder.tracks import Rows, Track
from gateway.streams.delivery import Delivery, by_device
from gateway.streams.faults import FIRST_OF_ITS_CAUSE

log = logging.getLogger(__name__)

LABELS = topics.OURS + "{}/label"
LEADING_COLUMNS = ("recording", "subject", "t")
OWN_COLUMNS = (*LEADING_COLUMNS, "label")
NO_CHANNELS = (*OWN_COLUMNS, "target", "device", "device_id", "seq")
SAVE_SECONDS = 0.2
QUIET_SECONDS = 0.05
"""At the end, messages that are on their way are still taken, until there is a pause of this length."""
DRAIN_SECONDS = 2
"""The recorder waits at most this long for that pause."""


@dataclass(frozen=True)
class Labelling:
    label: str = ""
    field: str | None = None
    topic: str = LABELS.format("+")


def channels_in(payload: bytes, settings: Decoding, labelling: Labelling) -> list[Channel]:
    """Returns a channel for each number, or list of numbers, at the top of a JSON object."""
    refuse_presence(payload)
    if not isinstance(message := parse(payload), dict):
        raise Rejected("not_an_object", "the payload is not a JSON object")
    others = (labelling.field, settings.time, settings.seq, *settings.device_parts)
    names = {
        folded(name): name
        for name, value in message.items()
        if is_number(value[0] if isinstance(value, list) and value else value)
        if name not in others and name.isprintable() and folded(name) not in ("", *NO_CHANNELS) and not is_clock(name)
    }
    if not names:
        raise Rejected("missing_channel", "the payload has no numbers at its top. Give their paths as --channels")
    return list(map(Channel, names.values()))


class Recorder:
    """Writes messages to a CSV file. If it is given no channels, it takes those of the first message that has some."""

    def __init__(
        self,
        settings: Decoding,
        channels: Sequence[Channel],
        labelling: Labelling,
        rate: float | None,
        whole_messages: bool = False,
        on_change: bool = False,
    ) -> None:
        self.settings = settings
        self.labelling = labelling
        self.rate = rate
        self.whole_messages = whole_messages
        self.on_change = on_change
        """Says whether the devices report on change."""
        self.label = labelling.label
        """Every device that has no label in `labels` gets this one."""
        self.labels: dict[str, str] = {}
        self.tracks: dict[str, Track | ChangeTrack] = {}
        self.counts: Counter[str] = Counter()
        """This counts what was dropped, by its cause."""
        self.rows: Counter[str] = Counter()
        """This counts the rows that were written, by label."""
        self.channels: Sequence[Channel] = ()
        self.lock = Lock()
        self.stopped = False
        self.heard = 0.0
        self.is_connecting = False
        self.failure: Exception | None = None
        self.file: TextIO
        for each in (settings.topic, labelling.topic):
            topics.check_filter(each)
        if channels:
            self.expect(channels)
        elif settings.decoder != "json" or settings.rows is not None or settings.partial:
            raise InputError("These messages do not show their channels. Give them as --channels.")

    def expect(self, channels: Sequence[Channel]) -> None:
        names = [folded(channel.name) for channel in channels]
        if taken := [name for name in names if name in OWN_COLUMNS or names.count(name) > 1]:
            raise InputError(f'The file would have two columns named "{taken[0]}". Rename one: --channels NEW=PATH.')
        self.contract = contract = Contract(tuple(channels), rate_hz=self.rate)
        if self.on_change:  # to a decoder it only matters that there is a hold
            self.contract = contract = replace(contract, rate_hz=self.rate or 1, hold_seconds=1 / (self.rate or 1))
        self.decode = decoder_for(self.settings, contract)
        self.joiner = Joiner(self.settings, contract) if self.settings.partial else None
        self.channels = channels

    def relabel(self, label: str, device: str | None = None) -> None:
        """Sets the label of what arrives from now on, for one device or for all. An empty one means no label."""
        if len(label) > MAX_LABEL or (device not in self.labels and len(self.labels) >= MAX_DEVICES):
            raise Rejected("bad_label", f"a label has over {MAX_LABEL} characters, or there are too many devices")
        if device is None:
            self.label = label
            self.labels = {}
            log.info("The label is now %s.", f'"{cell(label)}"' if label else "none")
        else:
            self.labels[device] = label

    def take(self, topic: str, payload: bytes, arrived: float) -> None:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise payload_too_large()
        if topic_matches_sub(self.labelling.topic, topic):
            self.take_label(topic, payload)
        elif not topic.startswith(topics.OURS):
            self.take_samples(topic, payload, arrived)

    def take_label(self, topic: str, payload: bytes) -> None:
        has_wildcard = set(self.labelling.topic) & set("+#")
        device = topics.device_of(topic, self.labelling.topic) if has_wildcard else "all"
        self.relabel(payload.decode(errors="replace").strip(), None if device == "all" else device)

    def label_in(self, payload: bytes) -> str | None:
        """Returns the label in the message's own field, if it has one."""
        if not self.labelling.field:
            return None
        stated = find(parse(payload), self.labelling.field)
        if isinstance(stated, list | dict) or len(str(stated)) > MAX_LABEL:
            self.counts["bad_label"] += 1
            return ""
        return None if stated is None else str(stated)

    def take_samples(self, topic: str, payload: bytes, arrived: float) -> None:
        if not self.channels:
            self.expect(channels_in(payload, self.settings, self.labelling))
            log.info("The channels are %s.", ", ".join(channel.name for channel in self.channels))
        decoded = self.decode(topic, payload)
        stated = self.label_in(payload)
        topic_device = topics.device_of(topic, self.settings.topic)
        fingerprint = zlib.crc32(payload).to_bytes(4)
        for rows in by_device(decoded):
            device = rows[0].device or topic_device
            label = self.labels.get(device, self.label) if stated is None else stated
            self.write(device, self.track_of(device).add(Delivery(rows, fingerprint, arrived, label)))

    def track_of(self, device: str) -> Track | ChangeTrack:
        if device not in self.tracks:
            check_device_name(device)
            if len(self.tracks) >= MAX_DEVICES:
                raise Rejected("device_limit", f"there are over {MAX_DEVICES:,} devices")
            if self.on_change:
                self.tracks[device] = ChangeTrack(len(self.channels), 1 / (self.rate or 1))
            else:
                self.tracks[device] = Track(self.contract, self.joiner, self.whole_messages, self.counts)
        return self.tracks[device]

    def write(self, device: str, released: Iterable[Rows]) -> None:
        for times, piece in released:
            writer = csv.writer(self.file, lineterminator="\n")
            subject = cell(device)
            label = cell(piece.label)
            if not self.rows:
                writer.writerow([*LEADING_COLUMNS, *map(heading, self.channels), "label"])
            columns = map(cells_of, self.channels, shortened(piece.values).T.tolist())
            rows = zip(times.round(7).tolist(), *columns, strict=True)
            writer.writerows((piece.recording, subject, *row, label) for row in rows)
            self.rows[label] += len(times)

    def listen(self, message: MQTTMessage) -> None:
        with self.lock:
            self.heard = time.monotonic()
            try:
                if message.retain:
                    raise Rejected("retained", "a retained message is from before the recording")
                self.take(message.topic, bytes(message.payload), time.time())
            except Rejected as rejection:
                cause = rejection.cause
                self.counts[cause] += 1
                if self.counts[cause] == 1 and cause != "not_data":
                    log.warning(FIRST_OF_ITS_CAUSE, message.topic, rejection.detail, cause)
            except Exception as error:  # such as a full disk; on this thread, it would end the recording unnoticed
                self.failure = error
                self.stopped = True

    def save(self, now: float = float("inf")) -> None:
        with self.lock:
            for device, track in self.tracks.items():
                self.write(device, track.release(now))
            self.file.flush()

    def lost(self, *_: object) -> None:
        """Ends each recording and clears the devices' own labels, as samples and labels may be missed from now on."""
        with self.lock:
            try:
                for device, track in self.tracks.items():
                    self.write(device, track.end_recording())
            except OSError as error:
                self.failure = error
                self.stopped = True
            self.labels = dict.fromkeys(self.labels, "")
        log.warning("The broker is lost. What has come is kept, and the recording goes on when it is back.")

    def drain(self) -> None:
        """Takes the messages that are on their way. Time for which this process is held up is no pause."""
        for _ in range(round(DRAIN_SECONDS / QUIET_SECONDS)):
            heard = self.heard
            time.sleep(QUIET_SECONDS)
            if self.heard == heard:
                return

    def record(self, path: Path, access: Access, seconds: float | None = None) -> None:
        """Records until `stopped` is set or `seconds` have passed. With no rows, it leaves no file."""
        with new_sheet(path) as self.file:
            try:
                self.follow(access, seconds)
            finally:
                self.save()
        if self.failure:
            raise self.failure

    def follow(self, access: Access, seconds: float | None) -> None:
        self.is_connecting = True
        with connection(access, self.settings.topic, self.listen, self.labelling.topic) as client:
            self.is_connecting = False
            client.on_subscribe = lambda *_: log.info("The broker is back.")
            client.on_disconnect = self.lost
            end = time.monotonic() + (seconds or float("inf"))
            log.info("Recording %s from %s. Ctrl-C ends it.", self.settings.topic, access.broker)
            while time.monotonic() < end and not self.stopped:
                time.sleep(SAVE_SECONDS)
                self.save(time.time())
            self.drain()
            client.on_disconnect = None
