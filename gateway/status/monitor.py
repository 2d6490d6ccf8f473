"""A running gateway's health, and the report that the status page shows."""

import heapq
import time
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.service import MAX_OUTBOX, Gateway
from gateway.status.drift import Drift
from gateway.streams.routes import ADVICE, NOT_FAULTS, TRAFFIC, Route

STUCK_SECONDS = 30
POINT_SECONDS = 2
POINTS = 150
"""The page's chart of rates has this many points, POINT_SECONDS apart."""
ACTIVE_SECONDS = 600
SHOWN_DEVICES = 100
"""For all routes together."""
FEWEST_SHOWN_DEVICES = 10
"""For each route."""
SHOWN_MEASURES = 24
STRAYS_PER_STREAM = 1.1
"""Above this ratio, the drift of devices that the route has forgotten is dropped."""


class Monitor:
    """The gateway's thread calls `watch` and `tick`. Other threads call the rest, and iterate only over copies."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.began = time.monotonic()
        self.ticked = self.began
        self.drifts = {route: Drift(route.runner) for route in gateway.routes}
        self.points = deque([(self.began, 0, 0, 0)], POINTS)
        """A time, and the messages, results and faults until then."""
        for route in gateway.routes:
            route.watchers.append(self.watch)

    def drift_of(self, route: Route) -> Drift:
        if self.drifts[route].runner is not route.runner:
            self.drifts[route] = Drift(route.runner)
        return self.drifts[route]

    def watch(self, route: Route, devices: list[str], windows: NDArray[np.float32]) -> None:
        self.drift_of(route).watch(devices, windows)

    def tick(self) -> None:
        self.ticked = time.monotonic()
        routes = self.gateway.routes
        for route in routes:
            drift = self.drift_of(route)
            drift.update()
            if len(drift.strays) > STRAYS_PER_STREAM * len(route.streams):
                drift.strays = {device: stray for device, stray in drift.strays.items() if device in route.streams}
        if self.ticked >= self.points[-1][0] + POINT_SECONDS:
            taken, results = (sum(route.counts[key] for route in routes) for key in TRAFFIC)
            faults = sum(count for route in routes for cause, count in route.counts.items() if cause not in NOT_FAULTS)
            self.points.append((self.ticked, taken, results, faults))

    def trouble(self) -> str | None:
        """Returns why the gateway is unhealthy, or None."""
        if (idle := time.monotonic() - self.ticked) > STUCK_SECONDS:
            return f"The gateway has been stuck for {idle:.0f} seconds."
        if not self.gateway.online:
            return "The gateway has no connection to its broker."
        if self.gateway.intake.unsent >= MAX_OUTBOX:
            return "The broker is not taking results."
        return None

    def route_report(self, route: Route, find: str, order: str) -> dict[str, Any]:
        drift = self.drifts[route]
        streams = route.streams.copy()
        now = time.time()
        interface = drift.runner.interface
        drifting = drift.drifting()

        def rank(device: str) -> Any:
            if order == "silent":
                return streams[device].heard
            if order == "heard":
                return -streams[device].heard
            return device not in drifting, device

        found = [device for device in streams if find in device.casefold()] if find else streams
        shown = heapq.nsmallest(max(FEWEST_SHOWN_DEVICES, SHOWN_DEVICES // len(self.drifts)), found, rank)
        faults_first = sorted(dict(route.counts).items(), key=lambda item: (item[0] in NOT_FAULTS, -item[1]))
        rows = drift.rows()
        worst = sorted(heapq.nlargest(SHOWN_MEASURES, range(len(rows)), lambda at: rows[at]["outside"]))
        return {
            "name": route.name,
            "topic": route.settings.topic,
            "model": drift.runner.id,
            "engine": drift.runner.engine,
            "task": interface.task,
            "window": interface.contract.window,
            "counts": {key: route.counts[key] for key in TRAFFIC},
            "causes": [
                {"cause": cause, "count": count, "fault": cause not in NOT_FAULTS, "meaning": ADVICE.get(cause)}
                for cause, count in faults_first
                if count and cause not in TRAFFIC
            ],
            "drift": {"windows": len(drift.recent), "of": len(rows), "measures": [rows[at] for at in worst]}
            if len(drift.ranges)
            else None,
            "known": len(streams),
            "active": sum(stream.heard > now - ACTIVE_SECONDS for stream in streams.values()),
            "drifting": len(drifting.keys() & streams.keys()),
            "found": len(found),
            "devices": [
                {
                    "name": device,
                    "silent_seconds": round(max(0, now - streams[device].heard), 1) if streams[device].heard else None,
                    "result": streams[device].shown,
                    "drift": " ".join(drift.measures[drifting[device]][:2]) if device in drifting else None,
                }
                for device in shown
            ],
        }

    def report(self, find: str = "", order: str = "") -> dict[str, Any]:
        gateway = self.gateway
        steps = np.diff(np.array(self.points.copy()), axis=0)
        rates = (steps[:, 1:] / steps[:, :1]).round(2).T.tolist()
        return {
            "name": gateway.config.name,
            "broker": str(gateway.link.address),
            "trouble": self.trouble(),
            "up_seconds": round(time.monotonic() - self.began),
            "outbox": gateway.intake.unsent,
            "events": dict(gateway.counts),
            "rates": dict(zip(("messages", "results", "faults"), rates, strict=True)),
            "routes": [self.route_report(route, find.casefold(), order) for route in gateway.routes],
        }
