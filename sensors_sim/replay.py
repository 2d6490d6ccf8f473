"""Plays recordings as devices."""

import heapq
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from threading import Semaphore
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Recordings
from edge_ml.errors import InputError
from gateway import topics
from gateway.config import Access
from gateway.connection import PATIENCE_SECONDS, connection

MAX_DEVICES = 100_000
IN_FLIGHT = 20
PAUSE_PERIODS = 10


class Emission(NamedTuple):
    due: float
    """Seconds since the replay began, in real time."""
    topic: str
    payload: bytes


@dataclass(frozen=True)
class Device:
    name: str
    stretches: list[tuple[int, int]]
    """The first and the last-plus-one sample of each run that it plays."""


def deal(recordings: Recordings, devices: int) -> list[Device]:
    """Recordings go round the devices in turn, and again from the first while a device has none."""
    if not 1 <= devices <= MAX_DEVICES:
        raise InputError(f"--devices is 1 to {MAX_DEVICES:,}, not {devices}.")
    stretches = list(pairwise(recordings.stretches.tolist()))
    return [Device(f"sim-{at + 1}", stretches[at % len(stretches) :: devices]) for at in range(devices)]


def timeline(recordings: Recordings, device: Device) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Each run's samples and their times. A run is moved later where needed, so a pause parts it from the last."""
    period, free = 1 / (recordings.rate_hz or 1), -np.inf
    for first, end in device.stretches:
        rows = np.arange(first, end)
        times = recordings.about["t"].to_numpy()[rows] if "t" in recordings.about else (rows - first) * period
        if recordings.rate_hz and times[0] < free:
            times = times - times[0] + free
        free = np.ceil(
            times[-1] + max(PAUSE_PERIODS * period, 2 * (recordings.gap_seconds or 0), (times[-1] - times[0]) / 5)
        )
        yield rows, times.round(9)


def emissions(recordings: Recordings, device: Device, block: int) -> Iterator[Emission]:
    topic, elapsed = topics.SAMPLES.format(device.name), 0.0
    for rows, times in timeline(recordings, device):
        for at in range(0, len(rows), block):
            stamps, values = times[at : at + block], recordings.values[rows[at : at + block]]
            shortest = values.astype(str).astype(np.float64)  # the fewest digits that name each float32
            message: dict[str, Any] = {"t": float(stamps[0])}
            for channel, column in zip(recordings.channels, shortest.T.tolist(), strict=True):
                column = [channel.states[int(index)] for index in column] if channel.states else column
                message[channel.name] = column if block > 1 else column[0]
            yield Emission(elapsed + stamps[-1] - times[0], topic, msgspec.json.encode(message))
        elapsed += times[-1] - times[0] + 1 / (recordings.rate_hz or 1)


def replay(
    recordings: Recordings, devices: list[Device], broker: topics.Address | Access, speed: float, block: int | None
) -> int:
    """Publish at `speed` times real time, or at 0 as fast as the broker takes it. Gives the number of messages.

    A message holds `block` samples: by default a tenth of a second's.
    """
    block = max(1, round((recordings.rate_hz or 0) / 10)) if block is None else block
    if not speed >= 0 or block < 1:
        raise InputError("--speed is 0 or more, and --block is 1 or more.")
    room, sent = Semaphore(IN_FLIGHT), 0

    def wait_for_room() -> None:
        if not room.acquire(timeout=PATIENCE_SECONDS):
            raise InputError(f"The broker at {broker} has acknowledged nothing for {PATIENCE_SECONDS} seconds.")

    with connection(broker) as client:
        client.on_publish, began = lambda *_: room.release(), time.monotonic()
        for emission in heapq.merge(*(emissions(recordings, device, block) for device in devices)):
            if speed:
                time.sleep(max(0, began + emission.due / speed - time.monotonic()))
            wait_for_room()
            client.publish(emission.topic, emission.payload, qos=1)
            sent += 1
        for _ in range(IN_FLIGHT):
            wait_for_room()
    return sent
