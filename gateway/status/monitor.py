"""Makes the report that the status page shows."""

import heapq
import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Runner
from edge_ml.model import Task
from edge_ml.model.alarm import USUAL_SENSITIVITY
from gateway.service import Gateway
from gateway.status.device_table import DeviceTable
from gateway.status.drift import Drift
from gateway.status.health import Health
from gateway.streams.faults import ADVICE, NOT_FAULTS, TRAFFIC
from gateway.streams.routes import Route

POINT_SECONDS = 2
POINTS = 150
"""The page's chart of rates has this many points, POINT_SECONDS apart."""
RECENT_POINTS = 5
"""A current figure is the mean over this many points."""
SHOWN_DEVICES = 100
"""The page lists this many devices, for all routes together."""
FEWEST_SHOWN_DEVICES = 10
"""However many routes there are, each may list this many devices."""
SHOWN_MEASURES = 24
STRAYS_PER_STREAM = 1.1
"""Above this ratio, the drift of devices that the route has forgotten is dropped."""


class Point(NamedTuple):
    """Holds one point of the chart. All fields but `at` and `lag` are totals since the start."""

    at: float
    messages: int
    results: int
    faults: int
    idle_seconds: float
    lag: float


def threshold_of(runner: Runner) -> float | None:
    """Returns the score from which a detector reports an anomaly. It is the second of its two scores."""
    interface = runner.interface
    if interface.task is not Task.ANOMALY:
        return None
    window = np.zeros((1, interface.contract.window, len(interface.contract.channels)), np.float32)
    return float(interface.real(runner.run(window, **interface.layout.new_stream(1)))[0, 1])


class Monitor:
    """The gateway's thread calls `watch` and `tick`. Other threads call the rest, and iterate only over copies."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.began = time.monotonic()
        self.health = Health(gateway)
        self.drifts = {route: Drift(route.runner) for route in gateway.routes}
        self.thresholds = {route: threshold_of(route.runner) for route in gateway.routes}
        self.points = deque([Point(self.began, 0, 0, 0, gateway.link.idle_seconds, 0.0)], POINTS)
        for route in gateway.routes:
            route.watchers.append(self.watch)

    def drift_of(self, route: Route) -> Drift:
        if self.drifts[route].runner is not route.runner:
            self.drifts[route] = Drift(route.runner)
            self.thresholds[route] = threshold_of(route.runner)
        return self.drifts[route]

    def watch(self, route: Route, devices: list[str], windows: NDArray[np.float32]) -> None:
        if route.learning:  # a device with its own normal need not be like the training data
            own = set(filter(route.learning.has_own_normal, devices))
            if not own.isdisjoint(self.drifts[route].strays):  # its earlier windows would stay among the recent ones
                self.drifts[route] = Drift(self.drifts[route].runner)
            others = [at for at, device in enumerate(devices) if device not in own]
            devices = [devices[at] for at in others]
            windows = windows[others]
        if devices:
            self.drift_of(route).watch(devices, windows)

    def tick(self) -> None:
        self.health.tick()
        now = time.monotonic()
        routes = self.gateway.routes
        for route in routes:
            drift = self.drift_of(route)
            drift.update()
            if len(drift.strays) > STRAYS_PER_STREAM * len(route.streams):
                drift.strays = {device: stray for device, stray in drift.strays.items() if device in route.streams}
        if now >= self.points[-1].at + POINT_SECONDS:
            taken, results = (sum(route.counts[key] for route in routes) for key in TRAFFIC)
            faults = sum(count for route in routes for cause, count in route.counts.items() if cause not in NOT_FAULTS)
            self.points.append(Point(now, taken, results, faults, self.gateway.link.idle_seconds, self.gateway.lag))

    def busy(self) -> float:
        """Returns the share of the last seconds in which the gateway's thread did not wait."""
        recent = list(self.points.copy())[-1 - RECENT_POINTS :]
        first, last = recent[0], recent[-1]
        if first is last:
            return 0.0
        return max(0.0, 1 - (last.idle_seconds - first.idle_seconds) / (last.at - first.at))

    def route_report(self, route: Route, find: str, order: str) -> dict[str, Any]:
        drift = self.drifts[route]
        interface = drift.runner.interface
        drifting = {device: " ".join(drift.measures[at][:2]) for device, at in drift.drifting().items()}
        most = max(FEWEST_SHOWN_DEVICES, SHOWN_DEVICES // len(self.drifts))
        faults_first = sorted(dict(route.counts).items(), key=lambda item: (item[0] in NOT_FAULTS, -item[1]))
        meanings = route.roster.details.copy() | ADVICE
        rows = drift.rows()
        worst = sorted(heapq.nlargest(SHOWN_MEASURES, range(len(rows)), lambda at: rows[at]["outside"]))
        return {
            "name": route.name,
            "topic": route.settings.topic,
            "model": drift.runner.id,
            "engine": drift.runner.engine,
            "task": interface.task,
            "threshold": self.thresholds[route],
            "sensitivity": route.alarms.sensitivity.percent / USUAL_SENSITIVITY if route.alarms.detects else None,
            "window": interface.contract.window,
            "learn": route.settings.learn,
            "memories": route.learning.memories.census() if route.learning else None,
            "counts": {key: route.counts[key] for key in TRAFFIC},
            "causes": [
                {"cause": cause, "count": count, "fault": cause not in NOT_FAULTS, "meaning": meanings.get(cause)}
                for cause, count in faults_first
                if count and cause not in TRAFFIC
            ],
            "drift": {"windows": len(drift.recent), "of": len(rows), "measures": [rows[at] for at in worst]}
            if len(drift.ranges)
            else None,
            **DeviceTable(self.gateway, route, drifting).report(find, order, most),
        }

    def report(self, find: str = "", order: str = "") -> dict[str, Any]:
        gateway = self.gateway
        points = np.array(self.points.copy())
        steps = np.diff(points[:, :-1], axis=0)
        *rates, idle = (steps[:, 1:] / steps[:, :1]).T
        history = {"busy": (1 - idle).clip(0).round(3).tolist(), "behind_seconds": points[1:, -1].round(1).tolist()}
        return {
            "name": gateway.config.name,
            "broker": str(gateway.link.address),
            "trouble": self.health.trouble(),
            "up_seconds": round(time.monotonic() - self.began),
            "outbox": gateway.intake.unsent,
            "events": dict(gateway.counts),
            "rates": dict(zip(("messages", "results", "faults"), np.round(rates, 2).tolist(), strict=True)),
            "busy": round(self.busy(), 3),
            "behind_seconds": round(gateway.lag, 1),
            "history": history,
            "routes": [self.route_report(route, find.casefold(), order) for route in gateway.routes],
        }
