"""A whole deployment on this machine: a broker, the real gateway, and devices that replay recordings."""

import heapq
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from paho.mqtt.client import MQTTMessage

from edge_ml.data import Examples, Recordings
from edge_ml.model import Model, load
from gateway.config import Access
from gateway.mqtt import topics
from gateway.mqtt.connection import PATIENCE_SECONDS, connection
from sensors_sim.broker import Broker
from sensors_sim.fleet.payloads import Shape
from sensors_sim.fleet.replay import Device, deal, replayed
from sensors_sim.fleet.sender import Sender
from sensors_sim.gateway_process import running_gateway

Result = dict[str, Any]


@dataclass(frozen=True)
class DemoRun:
    broker: str
    engine: str
    devices: int
    messages: int
    expected: int
    results: int
    equal: int
    """Results that are what `edge-ml predict` gives for the same samples."""


def offline_results(model: Model, recordings: Recordings, device: Device) -> list[Result]:
    window, hop = model.contract.window, model.contract.hop
    starts = np.concatenate([np.arange(first, end - window + 1, hop) for first, end in device.stretches])
    examples = Examples(recordings, window, hop, starts, [])
    return model.reports(examples.run(model.contract, model.graph.run)) if len(starts) else []


def run_demo(path: Path, recordings: Recordings, seconds: float, on_result: Callable[[Result], None]) -> DemoRun:
    """Stream a bounded part of the recordings, evenly chosen, in about `seconds`."""
    model, rate = load(path), recordings.rate_hz or 1
    window, hop = model.contract.window, model.contract.hop
    budget = max(4 * window, min(1500 * hop, 1_000_000 // len(recordings.channels)))
    devices = []
    for device in deal(recordings, 4):
        stretches = device.stretches[:: 1 + sum(end - first for first, end in device.stretches) * 4 // budget]
        devices.append(Device(device.name, [(first, min(end, first + budget // 4)) for first, end in stretches]))
    expected = {device.name: offline_results(model, recordings, device) for device in devices}
    received: dict[str, dict[str, Result]] = {device.name: {} for device in devices}

    def listen(message: MQTTMessage) -> None:
        result = json.loads(message.payload)
        received[result["device"]][result["id"]] = result
        on_result(result)

    def count() -> int:
        return sum(map(len, received.values()))

    total = sum(map(len, expected.values()))
    speed = max(1, max(sum(end - first for first, end in device.stretches) for device in devices) / rate / seconds)
    with (
        TemporaryDirectory() as scratch,
        Broker(Path(scratch)) as broker,
        running_gateway(path, broker.address, Path(scratch) / "state") as closing,
        connection(broker.address, topics.RESULTS.format("+"), listen),
    ):
        shape, sender = Shape(block=min(hop, 256)), Sender(Access(broker=str(broker.address)))
        emissions = heapq.merge(*(shape.emissions(replayed(recordings, device)) for device in devices))
        messages, _ = sender.play(emissions, speed, time.monotonic())
        progress, deadline = -1, 0.0
        while count() < total and (count() > progress or time.monotonic() < deadline):
            if count() > progress:
                progress, deadline = count(), time.monotonic() + PATIENCE_SECONDS / 3
            time.sleep(0.05)
    pairs = [pair for name in expected for pair in zip(expected[name], received[name].values(), strict=False)]
    equal = sum(offline.items() <= live.items() for offline, live in pairs)
    return DemoRun(broker.name, closing.get("engine", "unknown"), len(devices), messages, total, count(), equal)
