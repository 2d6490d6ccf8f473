"""How far a route's recent windows lie outside the ranges of its model's training windows."""

import random
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Runner
from edge_ml.model.ranges import measured, measures

RECENT = 500
"""Windows of a route. Of each device, the last 16 are kept, as bits."""
ENOUGH = 12
"""So many of a device's last 16 windows outside make it a drifting one."""
VALUES_PER_TICK = 2**14
"""Beyond this, batches are sampled ever more thinly."""


class Drift:
    """For one model. `watch` and `update` are for the gateway's thread; any thread may read."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.contract = runner, runner.interface.contract
        self.measures, self.ranges = measures(self.contract), np.empty((0, 2))
        with suppress(KeyError, ValueError):  # it has no ranges, or not one for each measure
            stated = getattr(runner.interface, "facts", {})["ranges"]
            self.ranges = np.array(stated, float).reshape(len(self.measures), 2)
        self.recent = np.empty((0, len(self.ranges)))
        self.strays: dict[str, tuple[int, int]] = {}
        """For devices with a recent window outside: a bit for each window, and the measure that was furthest out."""
        self.waiting: list[tuple[list[str], NDArray[np.float32]]] = []
        self.offered = 0

    def watch(self, devices: list[str], windows: NDArray[np.float32]) -> None:
        if len(self.ranges) and random.random() * self.offered < VALUES_PER_TICK:
            self.waiting.append((devices, windows))
        self.offered += windows.size

    def update(self) -> None:
        waiting, self.waiting, self.offered = self.waiting, [], 0
        if not waiting:
            return
        values = measured(self.contract, np.concatenate([windows for _, windows in waiting]))
        self.recent = np.concatenate([self.recent, values[-RECENT:]])[-RECENT:]
        low, high = self.ranges.T
        with np.errstate(all="ignore"):
            beyond = np.maximum(low - values, values - high) / (high - low)
        devices = [device for names, _ in waiting for device in names]
        for device, out, worst in zip(devices, (beyond.max(1) > 0).tolist(), beyond.argmax(1).tolist(), strict=True):
            bits, earlier = self.strays.get(device, (0, 0))
            if bits := (bits << 1 | out) & 0xFFFF:
                self.strays[device] = bits, worst if out else earlier
            else:
                self.strays.pop(device, None)

    def drifting(self) -> dict[str, int]:
        """Devices, each with the index of a measure."""
        return {device: at for device, (bits, at) in self.strays.copy().items() if bits.bit_count() >= ENOUGH}

    def rows(self) -> list[dict[str, Any]]:
        """For each measure: the training range, the recent windows' middle nine tenths, and their share outside."""
        if not (recent := self.recent).size:
            return []
        outside = ((recent < self.ranges[:, 0]) | (recent > self.ranges[:, 1])).mean(axis=0)
        usual = np.sort(recent, axis=0)[[len(recent) // 20, -1 - len(recent) // 20]].T
        return [
            measure._asdict() | {"training": trained, "recent": now, "outside": share}
            for measure, trained, now, share in zip(
                self.measures, self.ranges.tolist(), usual.tolist(), outside.tolist(), strict=True
            )
        ]
