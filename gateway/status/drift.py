"""Measures how far a route's recent windows lie outside the ranges of its model's training windows."""

import random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Runner
from edge_ml.model.ranges import measured, measures, stored_ranges

RECENT = 500
"""This many of a route's last windows are kept."""
HISTORY_MASK = 2**16 - 1
"""For each device, one bit is kept for each of its last 16 windows: whether it was outside the ranges."""
DRIFTING_WINDOWS = 12
"""A device is drifting if at least this many of those were outside."""
VALUES_PER_TICK = 2**14
"""Once a tick has brought this many values, each further batch has a falling chance of being measured."""
TAIL_ONE_IN = 20
"""The usual range leaves out one window in this many at each end: it is from the 5th to the 95th percentile."""


class Drift:
    """Measures one model's drift. Only the gateway's thread may call `watch` and `update`; any thread may read."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.contract = runner.interface.contract
        self.measures = measures(self.contract)
        self.ranges = stored_ranges(self.contract, runner.interface.facts)
        self.recent = np.empty((0, len(self.ranges)))
        self.strays: dict[str, tuple[int, int]] = {}
        """A device with a recent window outside has here a bit for each window, and the measure furthest out."""
        self.waiting: list[tuple[list[str], NDArray[np.float32]]] = []
        self.offered = 0

    def watch(self, devices: list[str], windows: NDArray[np.float32]) -> None:
        if len(self.ranges) and random.random() * self.offered < VALUES_PER_TICK:
            self.waiting.append((devices, windows))
        self.offered += windows.size

    def update(self) -> None:
        waiting = self.waiting
        self.waiting = []
        self.offered = 0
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
            bits = (bits << 1 | out) & HISTORY_MASK
            if bits:
                self.strays[device] = bits, worst if out else earlier
            else:
                self.strays.pop(device, None)

    def drifting(self) -> dict[str, int]:
        """Returns the drifting devices, each with the index of the measure that was furthest out."""
        return {device: at for device, (bits, at) in self.strays.copy().items() if bits.bit_count() >= DRIFTING_WINDOWS}

    def rows(self) -> list[dict[str, Any]]:
        """Returns each measure's training range, its usual range in recent windows, and their share outside."""
        if not (recent := self.recent).size:
            return []
        outside = ((recent < self.ranges[:, 0]) | (recent > self.ranges[:, 1])).mean(axis=0)
        tail = len(recent) // TAIL_ONE_IN
        usual = np.sort(recent, axis=0)[[tail, -1 - tail]].T
        return [
            measure._asdict() | {"training": trained, "recent": now, "outside": share}
            for measure, trained, now, share in zip(
                self.measures, self.ranges.tolist(), usual.tolist(), outside.tolist(), strict=True
            )
        ]
