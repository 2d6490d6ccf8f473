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
from edge_ml.model import Model, Task, load
from edge_ml.model.hosting import alarms_of
from gateway.config import Access
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from sensors_sim.broker import QUEUE_MESSAGES, Broker
from sensors_sim.fleet.awaiting import await_results
from sensors_sim.fleet.payloads import MessageFormat
from sensors_sim.fleet.replay import Device, deal, replayed
from sensors_sim.fleet.sender import FleetSender
from sensors_sim.gateway_process import running_gateway

DEVICES = 4
FEWEST_WINDOWS = 4
MAX_RESULTS = 1500
MAX_VALUES = 1_000_000
MAX_BLOCK = 256
QUIET_SECONDS = 10
"""After this time without a result, no more are expected."""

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
    if not len(starts):
        return []
    outputs = Examples(recordings, window, hop, starts, []).run(model.contract, model.graph.run, model.layout)
    reports = model.reports(outputs)
    if model.task is not Task.ANOMALY:
        return reports
    levels = model.alarm.reports(model.contract, alarms_of(model, outputs, np.zeros_like(starts)))
    return [report | level for report, level in zip(reports, levels, strict=True)]


def demo_devices(model: Model, recordings: Recordings) -> list[Device]:
    """Deals a bounded part of the recordings, evenly chosen, to the devices."""
    window, hop = model.contract.window, model.contract.hop
    budget = max(FEWEST_WINDOWS * window, min(MAX_RESULTS * hop, MAX_VALUES // len(recordings.channels)))
    devices = []
    for device in deal(recordings, DEVICES):
        stride = 1 + device.samples * DEVICES // budget
        stretches = [(first, min(end, first + budget // DEVICES)) for first, end in device.stretches[::stride]]
        devices.append(Device(device.name, stretches))
    return devices


def run_demo(path: Path, recordings: Recordings, seconds: float, on_result: Callable[[Result], None]) -> DemoRun:
    """Streams part of the recordings through a gateway in about `seconds`, and compares its results with `predict`."""
    model = load(path)
    devices = demo_devices(model, recordings)
    expected = {device.name: offline_results(model, recordings, device) for device in devices}
    received: dict[str, dict[str, Result]] = {device.name: {} for device in devices}

    def listen(message: MQTTMessage) -> None:
        result = json.loads(message.payload)
        received[result["device"]][result["id"]] = result
        on_result(result)

    def count() -> int:
        return sum(map(len, received.values()))

    total = sum(map(len, expected.values()))
    longest_seconds = max(device.samples for device in devices) / (recordings.rate_hz or 1)
    speed = max(1, longest_seconds / seconds)
    with (
        TemporaryDirectory() as scratch,
        Broker(Path(scratch)) as broker,
        running_gateway(path, broker.address, Path(scratch) / "state", f"--broker-queue={QUEUE_MESSAGES}") as closing,
        connection(broker.address, topics.RESULTS.format("+"), listen),
    ):
        message_format = MessageFormat(block=min(model.contract.hop, MAX_BLOCK))
        sender = FleetSender(Access(broker=str(broker.address)))
        emissions = heapq.merge(*(message_format.emissions(replayed(recordings, device)) for device in devices))
        messages, _ = sender.play(emissions, speed, time.monotonic())
        await_results(count, lambda: count() >= total, QUIET_SECONDS)
    pairs = [pair for name in expected for pair in zip(expected[name], received[name].values(), strict=False)]
    equal = sum(offline.items() <= live.items() for offline, live in pairs)
    return DemoRun(
        broker=broker.name,
        engine=closing.get("engine", "unknown"),
        devices=len(devices),
        messages=messages,
        expected=total,
        results=count(),
        equal=equal,
    )
