"""Makes the status page's rows of devices, with trouble first."""

import heapq
import re
from collections import Counter
from typing import Any

from edge_ml.model import Task
from gateway.service import Gateway
from gateway.status.roll_call import own_times, standing_of
from gateway.streams.memories import Phase
from gateway.streams.roster import DeviceState, last_heard
from gateway.streams.routes import Route

SEVERITY = {state: at for at, state in enumerate(DeviceState)}
DIGITS = re.compile(r"([0-9]+)")
ACTIVE_SECONDS = 600
FEW_STRANGERS = 20


def natural(name: str) -> list[str | int]:
    """Returns a key that sorts pump2 before pump10."""
    return [int(part) if at % 2 else part for at, part in enumerate(DIGITS.split(name.casefold()))]


class DeviceTable:
    """Shows a route's devices at one moment. It may be made on any thread."""

    def __init__(self, gateway: Gateway, route: Route, drifting: dict[str, str]) -> None:
        """`drifting` names, for each device that drifts, the measure that is furthest out."""
        self.roster = route.roster
        self.learning = route.learning
        self.shows_events = route.result_maker.events is not None
        self.now = route.roster.clock()
        self.streams = route.streams.copy()
        self.drifting = drifting
        devices = self.roster.devices(self.streams)
        times = own_times(gateway, route, self.now)
        self.standings = {device: standing_of(route, device, *times) for device in devices}
        interface = route.runner.interface
        self.anomaly_label = interface.labels[0] if interface.task is Task.ANOMALY else None

    def heard(self, device: str) -> float:
        return last_heard(self.roster.entry(device), self.streams.get(device))

    def result(self, device: str) -> dict[str, Any] | None:
        stream = self.streams.get(device)
        return stream.answers.shown if stream else None

    def answered(self, device: str) -> float:
        """Returns when the latest result came about, or 0. Later windows confirm a state, but not an event."""
        if not (stream := self.streams.get(device)):
            return 0.0
        if self.shows_events:
            return stream.answers.shown_at
        return min(self.roster.entry(device).answered, stream.sampled_at)  # a replayed answer is as old as its samples

    def phase(self, device: str) -> Phase | None:
        return self.learning.memories.phase(device) if self.learning else None

    def is_anomalous(self, device: str) -> bool:
        state = self.standings[device].state
        # A bad fault takes a machine beyond the ranges that it learned, and is an anomaly all the same.
        is_far_out = state is DeviceState.OUT_OF_RANGE and self.phase(device) is Phase.LEARNED
        if self.anomaly_label is None or not (state is DeviceState.WORKING or is_far_out):
            return False
        result = self.result(device)
        return result is not None and result["prediction"] == self.anomaly_label

    def rank(self, device: str) -> Any:
        state = self.standings[device].state
        # A name that was rejected only once may be made up, and must not crowd real trouble off the page.
        is_stray = device not in self.streams and self.roster.entry(device).faults == 1
        crowded = is_stray and len(self.roster.strangers) > FEW_STRANGERS
        severity = SEVERITY[DeviceState.SILENT] - 0.5 if self.is_anomalous(device) else SEVERITY[state]
        return crowded, severity, device not in self.drifting, natural(device)

    def age(self, moment: float) -> float | None:
        return round(max(0, self.now - moment), 1) if moment else None

    def row(self, device: str) -> dict[str, Any]:
        standing = self.standings[device]
        entry = self.roster.entry(device)
        row = {
            "name": device,
            "state": standing.state,
            "reason": standing.reason or None,
            "last_fault": {"reason": entry.detail, "seconds": self.age(entry.faulted)} if entry.cause else None,
            "silent_seconds": self.age(self.heard(device)),
            "result": self.result(device),
            "result_seconds": self.age(self.answered(device)),
            "anomalous": self.is_anomalous(device),
            "drift": self.drifting.get(device),
        }
        if self.learning:
            row["memory"] = self.phase(device)
            row["progress"] = standing.progress._asdict() if standing.progress else None
        return row

    def states(self) -> dict[str, int]:
        counts = Counter(standing.state for standing in self.standings.values())
        return {state.value: counts[state] for state in DeviceState}

    def report(self, find: str, order: str, most: int) -> dict[str, Any]:
        """Returns the page's table of the devices that have `find` in their name, or as their state."""
        standings = self.standings
        found = [device for device in standings if find in device.casefold() or find == standings[device].state]
        if order == "heard":
            shown = heapq.nlargest(most, found, self.heard)
        else:
            shown = heapq.nsmallest(most, found, self.heard if order == "silent" else self.rank)
        return {
            "known": len(standings),
            "active": sum(self.heard(device) > self.now - ACTIVE_SECONDS for device in standings),
            "states": self.states(),
            "anomalous": sum(map(self.is_anomalous, standings)),
            "drifting": len(self.drifting.keys() & self.streams.keys()),
            "found": len(found),
            "devices": [self.row(device) for device in shown],
        }
