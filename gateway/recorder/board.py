"""Writes what a board prints on its serial port to a file of labelled recordings."""

import csv
import logging
import math
import time
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import AbstractContextManager
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from paho.mqtt.client import MQTTMessage

from edge_ml.errors import InputError
from edge_ml.model import Channel
from edge_ml.model.names import folded
from gateway.config import Access
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from gateway.recorder.digits import shortened
from gateway.recorder.sheet import MAX_LABEL, cell, cells_of, heading, new_sheet

if TYPE_CHECKING:
    from edge_ml.data.live import TimedBlock

log = logging.getLogger(__name__)

REMEMBERED_LABELS = 1000


class BoardRecorder:
    def __init__(self, label: str) -> None:
        self.changes = deque([(-math.inf, cell(label))], REMEMBERED_LABELS)
        """Each label holds for what arrived from its time on, however long that waited to be read."""
        self.channels: tuple[Channel, ...] = ()
        self.recording = 0
        self.rate: float | None = None
        self.rows: Counter[str] = Counter()
        """This counts the rows that were written, by label."""

    def relabel(self, label: str) -> None:
        """Sets the label of what arrives from now on. Any thread may call it."""
        self.changes.append((time.monotonic(), cell(label)))
        log.info("The label is now %s.", f'"{cell(label)}"' if label else "none")

    def labelled_on(self, access: Access, topic: str, port: str) -> AbstractContextManager[object]:
        """Takes the labels that a broker has for all devices, or for this port by its name, such as ttyACM0."""
        topics.check_filter(topic)

        def listen(message: MQTTMessage) -> None:
            device = topics.device_of(message.topic, topic) if set(topic) & set("+#") else "all"
            if device in ("all", Path(port).name) and not message.retain and len(message.payload) <= MAX_LABEL:
                self.relabel(message.payload.decode(errors="replace").strip())

        return connection(access, topic, listen)

    def labels_of(self, timed: "TimedBlock") -> list[str]:
        """Returns each sample's label. One that the board prints comes first."""
        moments, names = zip(*self.changes.copy(), strict=True)
        labels = [names[at] for at in np.searchsorted(moments[1:], timed.arrived, "right")]
        if timed.labels is None:
            return labels
        return [cell(own) if isinstance(own, str) else said for own, said in zip(timed.labels, labels, strict=True)]

    def text_of(self, timed: "TimedBlock") -> str:
        text = StringIO()
        writer = csv.writer(text, lineterminator="\n")
        names = ", ".join(timed.block.channels)
        if not self.channels:
            self.channels = timed.channels
            clock = "time [s]" if "t" in map(folded, timed.block.channels) else "t"
            writer.writerow(["recording", clock, *map(heading, self.channels), "label"])
            log.info(
                "Recording %s%s. Ctrl-C ends it.", names, f" at {timed.block.rate:g} Hz" if timed.block.rate else ""
            )
        elif list(map(heading, timed.channels)) != list(map(heading, self.channels)):
            raise InputError(f"The board now prints other channels: {names}. What came is kept; record a new file.")
        self.recording += timed.block.is_new
        self.rate = timed.block.rate
        labels = self.labels_of(timed)
        columns = map(cells_of, timed.channels, shortened(timed.block.values).T.tolist())
        rows = zip(timed.times.round(7).tolist(), *columns, labels, strict=True)
        writer.writerows((self.recording, *row) for row in rows)
        self.rows.update(labels)
        return text.getvalue()

    def record(self, path: Path, blocks: "Iterable[TimedBlock]") -> None:
        """Writes each block at once and whole, so that a process that is killed leaves whole rows."""
        with new_sheet(path) as file:
            for timed in blocks:
                file.write(self.text_of(timed))
                file.flush()
