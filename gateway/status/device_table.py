"""Makes the status page's rows of devices, with trouble first."""

import heapq
import re
from collections import Counter
from itertools import chain
from typing import Any

from edge_ml.model.alarm import LEVELS
from gateway.service import Gateway
from gateway.status.roll_call import own_times, standing_of
from gateway.streams.alarm_state import ALARM, WARNING, AlarmState
from gateway.streams.learning import POOR_LESSON
from gateway.streams.memories import Phase
from gateway.streams.roster import DeviceState, last_heard
from gateway.streams.routes import Route

PAST_ALARM, LOSING, POOR, DRIFTING = "past alarm", "losing data", "poor lesson", "drifting"
MARKS = (PAST_ALARM, LOSING, POOR, DRIFTING)
"""These words are said of a device beside its state and its level."""
WORST_FIRST = (
    ALARM,
    DeviceState.REJECTED,
    DeviceState.OUT_OF_RANGE,
    WARNING,
    PAST_ALARM,
    DeviceState.SILENT,
    DeviceState.NO_WINDOW,
    LOSING,
    POOR,
    DeviceState.LEARNING,
    DRIFTING,
)
SEVERITY = {word: at for at, word in enumerate(WORST_FIRST)}
NOTABLE_LOSS = 0.1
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
        self.detects = route.alarms.detects
        self.words = {device: self.words_for(device) for device in devices}
        self.counts = Counter(chain.from_iterable(self.words.values()))

    def words_for(self, device: str) -> tuple[str, ...]:
        """Returns what is said of a device. The page counts, sorts and searches by these words."""
        standing = self.standings[device]
        words: list[str] = [standing.state]
        if standing.levels:
            level, worst = standing.levels
            words += [level, PAST_ALARM] if level != worst == ALARM else [level]
        gets_answers = standing.state in (DeviceState.WORKING, DeviceState.LEARNING)
        if gets_answers and self.roster.entry(device).loss >= NOTABLE_LOSS:
            words.append(LOSING)
        if standing.cause == POOR_LESSON.cause:
            words.append(POOR)
        if device in self.drifting and device in self.streams:
            words.append(DRIFTING)
        return tuple(words)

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

    def rank(self, device: str) -> Any:
        # A name that was rejected only once may be made up, and must not crowd real trouble off the page.
        is_stray = device not in self.streams and self.roster.entry(device).faults == 1
        crowded = is_stray and len(self.roster.strangers) > FEW_STRANGERS
        severity = min(SEVERITY.get(word, len(SEVERITY)) for word in self.words[device])
        return crowded, severity, device not in self.drifting, natural(device)

    def age(self, moment: float) -> float | None:
        return round(max(0, self.now - moment), 1) if moment else None

    def alarm_cell(self, alarm: AlarmState) -> dict[str, Any]:
        past = {"level": alarm.worst, "why": alarm.worst_why, "seconds": self.age(alarm.worst_at)}
        return alarm.report | {
            "seconds": self.age(alarm.since_at),
            "past": past if alarm.worst != alarm.level else None,
            "score": alarm.score,
            "threshold": alarm.threshold,
            "trend": [float(f"{score:.3g}") for score in alarm.trend],
        }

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
            "anomalous": ALARM in self.words[device],
            "drift": self.drifting.get(device),
        }
        if LOSING in self.words[device]:
            row["losing"] = True
        if self.detects:
            alarm = stream.alarm if (stream := self.streams.get(device)) else None
            row["alarm"] = self.alarm_cell(alarm) if alarm else None
        if self.learning:
            row["memory"] = self.phase(device)
            row["progress"] = standing.progress._asdict() if standing.progress else None
        return row

    def states(self) -> dict[str, int]:
        return {state.value: self.counts[state] for state in DeviceState}

    def levels(self) -> dict[str, int]:
        return {level: self.counts[level] for level in LEVELS} if self.detects else {}

    def report(self, find: str, order: str, most: int) -> dict[str, Any]:
        """Returns the page's table of the devices that have `find` in their name, or among their words."""
        standings = self.standings
        found = [device for device in standings if find in device.casefold() or find in self.words[device]]
        if order == "heard":
            shown = heapq.nlargest(most, found, self.heard)
        else:
            shown = heapq.nsmallest(most, found, self.heard if order == "silent" else self.rank)
        return {
            "known": len(standings),
            "active": sum(self.heard(device) > self.now - ACTIVE_SECONDS for device in standings),
            "states": self.states(),
            "levels": self.levels(),
            "marks": {mark: self.counts[mark] for mark in MARKS},
            "anomalous": self.counts[ALARM],
            "drifting": self.counts[DRIFTING],
            "found": len(found),
            "devices": [self.row(device) for device in shown],
        }
