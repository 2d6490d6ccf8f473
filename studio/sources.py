"""Gives live samples from the simulator or a broker, in the same blocks as a serial port."""

import time
from collections.abc import Iterable, Iterator
from queue import SimpleQueue
from threading import Event
from typing import Protocol

import numpy as np

from edge_ml.data.live import Block
from edge_ml.model import Channel
from gateway.config import Access
from gateway.decoding import Decoding
from gateway.mqtt.connection import connection
from gateway.recorder.recorder import Labelling, Recorder
from gateway.recorder.tracks import WAIT_SECONDS, Rows
from sensors_sim.signals import scenario

BLOCK_SECONDS = 0.05
PLAYED_SECONDS = 60
HELD_SECONDS = 0.5
"""A message waits at most this long for the next, which would show its exact rate."""


class Source(Protocol):
    def blocks(self, stop: Event) -> Iterator[Block]: ...


class SimulatedSource:
    """Plays a scenario in real time, in whichever of its states is chosen."""

    def __init__(self, name: str) -> None:
        frame = scenario(name, subjects=1, seconds=PLAYED_SECONDS)
        self.channels = tuple(frame.columns.drop(["recording", "subject", "t", "label"]))
        self.rate = float(f"{1 / frame['t'].diff().median():.6g}")
        self.states = {
            str(label): rows[list(self.channels)].to_numpy(np.float32)
            for label, rows in frame.groupby("label", sort=False)
        }
        self.state = next(iter(self.states))

    def blocks(self, stop: Event) -> Iterator[Block]:
        began, played = time.monotonic(), 0
        while not stop.wait(BLOCK_SECONDS):
            due = int((time.monotonic() - began) * self.rate)
            if due > played:
                rows = np.arange(max(played, due - int(PLAYED_SECONDS * self.rate)), due)
                values = self.states[self.state].take(rows, axis=0, mode="wrap")
                yield Block(self.channels, values, self.rate, played == 0 or rows[0] != played)
                played = due


class BrokerSource(Recorder):
    """Follows the first device that sends, and hands on what `record` would write of it."""

    def __init__(self, access: Access, settings: Decoding, rate: float | None) -> None:
        channels = [Channel(name) for name in settings.channels or settings.columns]
        super().__init__(settings, channels, Labelling(), rate, settings.decoder == "edge-impulse")
        self.access = access
        self.device: str | None = None
        self.recording: int | None = None
        self.ready: SimpleQueue[Block] = SimpleQueue()

    def write(self, device: str, released: Iterable[Rows]) -> None:
        for _, piece in released:
            self.device = self.device or device
            if device == self.device:
                names = tuple(channel.name for channel in self.channels)
                rate = 1 / piece.period if piece.period else None
                self.ready.put(Block(names, piece.values, rate, piece.recording != self.recording))
                self.recording = piece.recording

    def blocks(self, stop: Event) -> Iterator[Block]:
        with connection(self.access, self.settings.topic, self.listen) as client:
            client.on_disconnect = self.lost
            while not stop.wait(BLOCK_SECONDS):
                if self.failure:
                    raise self.failure
                with self.lock:
                    for device, track in self.tracks.items():
                        hurry = WAIT_SECONDS - HELD_SECONDS if device == self.device else 0
                        self.write(device, track.release(time.time() + hurry))
                while not self.ready.empty():
                    yield self.ready.get()
            client.on_disconnect = None
